"""torch's generators under a new seed."""

from tests.runs.test_replay import replayed


def test_draws_repeat_before_and_after_once(farm):
    first, second = replayed(
        farm,
        """
print(torch.rand(2), pool.once(torch.rand, 2), torch.rand(2))
print(pool.once(torch.rand, 2, generator=own), torch.rand(2, generator=own))
""",
        "import torch\ntorch.seed()\nown = torch.Generator()\nown.seed()",
    )
    assert first.out == second.out
