"""The durations and sizes of the core.

Each comment says what the number is and, after a semicolon, what raising it costs.
The bound on a table's length is not here, but beside that table.
"""

import math


class ExecutionSettings:
    chunk_s = 0.01  # the length of a chunk of quick calls; work is balanced worse
    long_chunk_s = 0.04  # the same while plenty is queued; a death loses more results
    plenty_chunks = 4  # "plenty" is so many chunks for each worker; more messages
    result_bytes_per_s = 256 << 20  # turns result sizes into times; chunks take more memory
    feed_ahead_calls = 8  # queued for each worker, to send one ahead; workers wait more
    worth_stealing_s = 0.001  # the last few calls of this length stay for others; more run in turn
    late_s = 0.04  # a chunk may overrun by this; calls wait longer behind a slow one
    least_kill_s = 1.0  # a needless copy of a call is killed at this age; it wastes more
    record_start_s = 0.5  # a repeat waits so long for the seed to log its start; it starts later
    spill_start_s = 0.05  # the same with no seed, when the start goes to the disk
    alone_from_strikes = 5  # from here one such call runs on a peer; innocent ones die more
    loading_s = 600.0  # for imports, before a timeout counts; one that hangs is ended later
    timeout_tick_s = 0.2  # between looks at a timed call; more of a suspension counts against it
    replace_stopped_s = 60.0  # until a stopped worker is killed; calls wait longer behind it
    failed_starts = 3  # for each worker, before a peer gives up; a broken peer leaves later
    refusals_to_bench = 16  # unloadable arguments before a peer benches the job; more tries
    hand_over_s = 0.4  # for results to become safe; it may be killed first (schedulers give 2 s)
    last_look_s = 1.0  # until a peer with no time for any call leaves; it idles for longer
    uncollected_s = 86400.0  # a peer behind a tunnel keeps results for its client; the same
    suspended_after_s = 0.5  # a poll this late means a suspension; shorter ones go unnoticed


class NestingSettings:
    max_depth = 100  # of a call below the script's; runaway recursion takes more memory first
    spare_worker_s = 10.0  # one that was started beside waiting calls idles so long; more memory
    await_again_s = 10.0  # until the seed is asked for children's results; a lost one costs more
    make_room_s = 0.5  # until a waiting call is ended to free memory or GPUs; children start later
    kept_bytes = 1 << 30  # of children's results, for their parents' next attempts; more memory


class StealingSettings:
    answer_timeout_s = 0.3  # for a victim's grant; a thief waits longer for a dead one
    prompt_hints = 4  # that a thief asks for with no pause; it follows more stale ones
    hint_wait_s = 0.05  # in a small run, before it turns to its lifelines; it idles for longer
    first_retry_s = 0.25  # until a sleeping thief asks the seed again; it sleeps longer
    last_retry_s = 20.0  # the most that this doubles to
    rewire_s = 1.0  # between choices of lifelines; they follow the membership later
    small_run_peers = 40  # the most in a small run; more thieves come to the seed for each job
    least_hint_pause_s = 0.004  # between the seed's rounds of hints; they come later
    hint_pause_per_item_s = 0.0002  # the same, for each idle peer and each that holds calls
    most_hint_pause_s = 0.2  # the most that this comes to
    local_shares = 8  # a thief takes 1/this of the calls whose data it has; more steals
    remote_shares = 64  # the same, for calls whose data is elsewhere
    grant_bytes = 2 << 20  # of inputs in one grant; other messages wait longer behind it
    bulky_bytes = 64 << 10  # the least result of a bulky call; larger ones come out of order
    bulky_bytes_per_s = 16 << 20  # the same, for the rate of its results
    portion_bytes = 8 << 20  # of bulky results in a steal, for each CPU; more come out of order
    small_blob_bytes = 16 << 10  # smaller blobs are fetched at once; more are fetched in vain
    spare_blob_bytes = 256 << 20  # of blobs that no queued call needs; more memory
    fetch_attempts = 4  # for a blob; calls whose blob is lost go back to the seed later
    fetch_timeout_s = 3.0  # for each attempt; a dead source is given up later
    slowest_bytes_per_s = 5e6  # lengthens that for large blobs; a slow source is dropped sooner

    def is_small_run(self, peers: int) -> bool:
        return peers <= self.small_run_peers


class DurabilitySettings:
    report_every_s = 0.02  # between reports that are not urgent; each death loses more results
    gather_per_peer_s = 0.0005  # in a large run, a report first waits for more news; the same
    most_gather_s = 0.1  # the most that this comes to
    message_bytes = 4 << 20  # of entries in one message; other messages wait longer behind it
    unsafe_bytes = 32 << 20  # of unsafe results, at which a peer starts no call; more memory
    unsafe_without_seed_bytes = 64 << 20  # the same, while it has no seed
    awaited_bytes = 1 << 20  # above this a peer asks for a prompt ack; it frees its memory later
    probe_after_s = 2.0  # with no ack, until a peer reports again; a loss is noticed later
    spill_without_seed_s = 0.5  # until results go to a peer's own file; its death loses more
    spill_without_ack_s = 5.0  # the same, with a silent seed
    ack_every_s = 0.5  # between acks that nobody awaits; peers free their memory later
    ack_gap_per_peer_s = 0.005  # the same, in a large run; more is spilled when the seed dies
    most_ack_gap_s = 2.5  # the most that this comes to
    ack_anyway_s = 1.0  # while nothing becomes safe; peers spill what the seed has already
    least_sync_gap_s = 0.02  # between writes of the log; results become safe later
    sync_every_s = 0.25  # the same on average, if nobody waits for them
    own_sync_gap_s = 0.1  # the same for results that only the seed has; its death loses more
    sync_burst = 12  # writes that may come sooner after a quiet time; more load on the disk
    overlap_s = 1.0  # until a write follows one that is not yet synced; a slow disk costs more
    eager_bytes = 16 << 20  # so much is written without waiting for a sync; more waits in memory
    slow_disk_s = 0.25  # until heirs get what the disk has not taken; a death loses more
    copy_again_s = 2.0  # with no answer from an heir; a lost copy is noticed later
    heir_timeout_s = 30.0  # until a silent heir is replaced; it holds results up for longer
    heir_tenure_s = 600.0  # the extra time left that unseats an heir; heirs end sooner


class RecoverySettings:
    grace_s = 0.25  # for a dead peer's thieves to say what they took; its calls wait longer
    audit_every_s = 1.0  # between checks of who holds what; the waits for holders end later
    backup_call_s = 20.0  # shorter calls get a copy when a holder is suspected; more is repeated
    probe_holder_s = 1.0  # of quiet, until the holder of such a call is probed; copies come later
    probe_round_s = 0.5  # between rounds of those probes; the same
    starts_to_back_up = 4  # a call with more starts gets no copy; a deadly call kills more peers
    confirm_s = 1.0  # until a new holder is asked if it has the calls; a lost grant costs more
    ask_again_s = 5.0  # until that question is repeated; a lost one costs more
    quiet_s = 30.0  # until a silent holder is asked; calls on a cut-off peer wait longer
    unanswered_s = 30.0  # until a holder that does not answer counts as lost; the same cost
    stranger_s = 5.0  # the same, for a holder that the membership has never heard of
    roll_call_s = 2.0  # a new seed waits so long to hear who holds what; dead peers cost more
    roll_call_per_peer_s = 0.01  # added for each peer's handshake
    least_roll_call_s = 0.1  # it waits so long in any case; every takeover is slower
    call_again_s = 3.0  # until the roll call is repeated; a peer that missed it joins later
    keep_dead_s = 10.0  # a dead peer's session stays open for a last report; more memory
    cancel_timeout_s = 2.0  # for holders to give calls back; `cancel` blocks for longer
    crashes_to_fail = 3  # a call that crashes its worker is run more often
    refusals_to_fail = 64  # peers that cannot load a call's arguments; more of them try
    deaths_to_wait = 2  # a call kills more peers before it goes to the end of the line
    deaths_to_fail = 8  # and more before it fails
    script_deaths_to_fail = 5  # a script that crashes takes more elements with it
    able_peer_s = 20.0  # calls wait so long for a peer that can load them; they fail later
    waits_per_life = 4  # no wait for peers exceeds 1/this of the time limit; they end sooner
    look_again_s = 0.5  # between tries to place held-back calls; they start later
    time_margin_s = 0.05  # taken off a peer's time left; a call that just fits is not offered
    overdue_factor = 5  # times the longest call of its function; a stuck call is named later
    least_overdue_s = 20.0  # the same; it leaves room for a new worker's imports
    overdue_every_s = 1.0  # between looks for such calls; the same


class CheckpointSettings:
    first_save_s = 1.0  # and the least interval; a call that is killed early loses more
    between_losses_s = 3600.0  # until the run has seen a loss; saves are rarer at first
    forecast_step = 0.1  # the change in that time of which workers are told; they hear it later
    limit_margin_s = 1.0  # of the save before a time limit; more work follows it, and is lost
    states_kept = 2  # of each call; more disk, or more of the heirs' memory
    crashes_to_step_back = 2  # with no progress, until a state is given up; a bad one costs more
    sent_state_bytes = 8 << 20  # the most with no run directory; more of the heirs' memory
    outdated_state_bytes = 64 << 20  # that a log takes between two sweeps; the same


class HealthSettings:
    outlast_s = 1.0  # by this a call must outlast the failures to end a pause; pauses last longer
    prompt_trials = 2  # with no wait between them; on a sick host each is one more failed call
    trial_wait_s = 0.5  # before later trials, and doubled by each; a mended host returns later
    trial_doublings = 13  # to about an hour; the same
    failure_weight = 3  # successes that cancel a failure; a sick host is more often missed
    blame_to_set_aside = 6  # of `HostTally.blame`; more calls fail on a sick host first
    blame_to_return = 3  # at or below this it may return; it does so on less evidence
    lead_to_set_aside = 3  # of `FunctionTally.lead`; a sick host is set aside later
    lead_to_return = -12  # at or below this it returns; it does so when few calls fail elsewhere
    unwell_per_well_host = 3  # above this the inputs are blamed; bad inputs pause more hosts
    sound_host_s = 20.0  # calls wait so long when all hosts are set aside; they start later
    second_host_s = 10.0  # at the start, for a host to compare with; failures come later
    look_soon_s = 0.01  # from new evidence to a verdict; paused peers wait longer
    look_again_s = 0.5  # between reviews of the hosts; a lost order is repeated later


class ElectionSettings:
    renew_s = 0.4  # between renewals of the lease; a live seed's lease looks stale
    stale_s = 1.0  # with no renewal, until a refused connection means death; slower takeovers
    lease_s = 6.0  # with no renewal, until it is void; a silent seed is replaced later
    read_s = 0.25  # between readings of a doubted seed's lease; its end is noticed later
    read_slowly_s = 2.0  # the same, for a seed that is out of reach but renews
    complain_after_s = 5.0  # until the log says that a firewall may be in the way
    stuck_s = 60.0  # with no call placeable, until the seed makes way; a larger peer leads later
    lapse_s = 20.0  # how long it then lapses; any cut-off peer may take over meanwhile
    after_stuck_s = 4.0  # it then claims up to twice so much later than others; slower takeovers
    disk_patience_s = 120.0  # until a seed with a hung disk resigns; new files may hide for 60 s
    orderly_turns = 6  # that peers wait by rank, beyond the heirs; takeovers are slower
    scriptless_turns = 18  # more, for a peer with no script; lost calls are requeued later
    knock_s = 2.0  # between asking the seed for a session; a peer joins later after a loss
    listen_s = 2.0  # for a seed, with no directory; every such run starts later
    unknown_seed_s = 5.0  # for a seed that it knows only by hearsay; a dead one is replaced later
    end_relays = 3  # peers to which each passes on the end, with no directory; more messages


class Timing:
    """What differs between the kinds of run. These are the numbers of a run with a directory."""

    turn_s = 0.4  # between the claims of one peer and the next; a takeover is slower
    no_room_s = 60.0  # for a thief to take a child that its parents leave no room; it fails later
    announce_after_s = 1.0  # until a call's start is logged; more calls kill their peer unseen
    brief_s = 0.25  # shorter calls are sent ahead to a busy worker; thieves get fewer
    hold_failure_s = 0.1  # in case it is due to an eviction; failures reach the script later
    failures_to_pause: float = 3  # in a row, for each worker; a sick host fails more calls
    failures_to_chunk = 64  # in a row, until failing calls are chunked too; more messages
    leader_last_look_s = 1.0  # `last_look_s` for the seed; the next element starts later
    last_report_s = 0.4  # for a warned call's last save to become safe; the peer leaves later


class NetworkTiming(Timing):
    turn_s = 1.0  # two claims at once make two seeds, so each claimant gets time to be heard
    leader_last_look_s = math.inf  # the ledger would leave with the seed and its heir
    last_report_s = 3.0  # the report holds the state itself, and may wait for a takeover


class PrivateTiming(Timing):
    announce_after_s = 0.04  # `Future.running()` depends on it, and it costs next to nothing
    brief_s = 0.0  # or `Future.running()` would turn true late
    hold_failure_s = 0.0
    no_room_s = 0.0
    failures_to_pause = math.inf  # there is no other host
    failures_to_chunk = 0
    leader_last_look_s = math.inf


EXECUTION = ExecutionSettings()
NESTING = NestingSettings()
STEALING = StealingSettings()
DURABILITY = DurabilitySettings()
RECOVERY = RecoverySettings()
CHECKPOINTS = CheckpointSettings()
HEALTH = HealthSettings()
ELECTION = ElectionSettings()
