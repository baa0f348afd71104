"""A task farm for job arrays, with no head process to lose."""
