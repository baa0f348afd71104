import os


def give_away(monkeypatch, folder):
    """Makes a folder look like another user's. Really giving it away would take root."""

    def stat(path, real=os.stat, **options):
        info = real(path, **options)
        if str(path) != str(folder):
            return info
        return os.stat_result((*info[:4], info.st_uid + 1, *info[5:]))

    monkeypatch.setattr(os, "stat", stat)
