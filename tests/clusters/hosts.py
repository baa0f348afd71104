"""What the tests do to the hosts of the `hosts` rig."""

import subprocess


def on(host):
    """The words that run a command on that host, for `Farm.start(under=...)`."""
    return "on-host", str(host)


def sh(*command):
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def configure(host, *commands):
    """Runs these commands of `ip` there."""
    for command in commands:
        sh(*on(host), "ip", *command.split())


def firewall(host, *rules):
    """Applies these nftables rules to what reaches the host from the others."""
    chain = "add chain inet wall incoming { type filter hook input priority 0; }"
    added = [f"add rule inet wall incoming iifname != lo {rule}" for rule in rules]
    sh(*on(host), "nft", "; ".join(["add table inet wall", chain, *added]))
