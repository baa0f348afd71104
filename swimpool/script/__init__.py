"""The side of swimpool that lives in the process of the script."""
