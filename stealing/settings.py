"""The durations and sizes of the core. Each comment says what raising the number costs.

The bound on a table's length is not here, but beside that table.
"""

import math


class ExecutionSettings:
    chunk_s = 0.01  # calls are balanced worse
    long_chunk_s = 0.04  # while plenty is left; a death loses more results
    plenty_chunks = 4  # for each worker; chunks stay short, which costs more messages
    result_bytes_per_s = 256 << 20  # the fastest that a call counts as; chunks take more memory
    feed_ahead_calls = 8  # for each worker; with fewer queued, a worker waits between brief calls
    late_s = 0.04  # calls wait longer behind one that turns out slow
    least_kill_s = 1.0  # a second copy of a finished call runs on for longer
    record_start_s = 0.5  # a repeated call waits longer for a seed that does not answer
    spill_start_s = 0.05  # the same, for the disk
    alone_from_strikes = 5  # innocent calls die more often beside one that kills its peer
    loading_s = 600.0  # an import or initializer that hangs escapes the timeout for longer
    timeout_tick_s = 0.2  # more of a suspension counts against a call's timeout
    replace_stopped_s = 60.0  # calls wait longer behind a stopped worker
    failed_starts = 3  # for each worker; a peer that can start none leaves later
    refusals_to_bench = 16  # a peer tries more calls of a job whose arguments it cannot load
    hand_over_s = 0.4  # a leaving peer may be killed first; schedulers give 2 s or more
    last_look_s = 1.0  # a peer with no time for the waiting calls keeps its allocation longer
    suspended_after_s = 0.5  # a longer suspension goes unnoticed, and counts against timeouts


class StealingSettings:
    answer_timeout_s = 0.3  # a thief waits longer for a dead victim; a late grant is still taken
    prompt_hints = 4  # a thief follows more stale hints before it pauses
    hint_wait_s = 0.05  # in a small run, a thief waits longer for a seed that gives no hint
    first_retry_s = 0.25  # a thief that no lifeline wakes sleeps longer
    last_retry_s = 20.0  # the same, after many tries
    rewire_s = 1.0  # lifelines follow the membership later
    small_run_peers = 40  # more thieves come to the seed for a share of each new job
    least_hint_pause_s = 0.004  # hints come later
    hint_pause_per_item_s = 0.0002  # the same, for each idle peer and each range that is held
    most_hint_pause_s = 0.2  # the same, in a large run
    local_shares = 8  # more steals, each for less of what the thief has the data for
    remote_shares = 64  # the same, for calls whose data is elsewhere
    grant_bytes = 2 << 20  # of inputs; other messages wait longer behind a grant
    bulky_bytes = 64 << 10  # for each call; larger results come out of order, and wait on disk
    bulky_bytes_per_s = 16 << 20  # the same, for faster ones
    portion_bytes = 8 << 20  # of bulky results, for each CPU of a thief; more come out of order
    small_blob_bytes = 16 << 10  # larger blobs are fetched for calls that may be stolen again
    spare_blob_bytes = 256 << 20  # more memory for blobs that only a later job may need
    fetch_attempts = 4  # calls whose blob is lost go back to the seed later
    fetch_timeout_s = 3.0  # a dead source is given up later
    slowest_bytes_per_s = 5e6  # a slow source of a large blob is given up too soon


class DurabilitySettings:
    report_every_s = 0.02  # each death loses more results
    message_bytes = 4 << 20  # unless one entry is larger; other messages wait longer behind it
    unsafe_bytes = 32 << 20  # a peer holds more in memory before it stops starting calls
    unsafe_without_seed_bytes = 64 << 20  # the same
    awaited_bytes = 1 << 20  # a peer holds more that is safe already
    probe_after_s = 2.0  # a lost report is noticed later
    spill_without_seed_s = 0.5  # a peer that dies with no seed loses more
    spill_without_ack_s = 5.0  # the same, with a silent seed
    ack_every_s = 0.5  # peers free their memory later
    ack_anyway_s = 1.0  # while nothing becomes safe; peers spill what the seed has already
    sync_every_s = 0.02  # results become safe later
    eager_bytes = 16 << 20  # more waits for the running sync before it is written
    slow_disk_s = 0.25  # the heirs get what the disk has not taken later
    copy_again_s = 2.0  # a lost copy is noticed later
    heir_timeout_s = 30.0  # with no directory, a silent heir holds all results up for longer
    heir_tenure_s = 600.0  # an heir stays though another peer has more time left


class RecoverySettings:
    grace_s = 0.25  # for a dead peer's thieves to say what they took; its calls wait longer
    audit_every_s = 1.0  # all the waits below end later
    confirm_s = 1.0  # a grant that was lost is noticed later
    ask_again_s = 5.0  # the same, for a lost question
    quiet_s = 30.0  # a holder that is cut off from the seed alone is asked later
    unanswered_s = 30.0  # and given up later
    stranger_s = 5.0  # the same, for a holder that the membership has never heard of
    roll_call_s = 2.0  # a new seed waits longer for dead peers to say what they hold
    roll_call_per_peer_s = 0.01  # the same, for each peer's handshake
    least_roll_call_s = 0.1  # every takeover is slower
    call_again_s = 3.0  # a peer that missed the roll call joins later
    keep_dead_s = 10.0  # more sessions are kept for a last report
    cancel_timeout_s = 2.0  # `cancel` waits longer for a silent holder
    crashes_to_fail = 3  # a call that crashes its worker is run more often
    deaths_to_wait = 2  # a call kills more peers before it goes to the end of the line
    deaths_to_fail = 8  # and more before it fails
    script_deaths_to_fail = 5  # a script that crashes takes more elements with it
    able_peer_s = 20.0  # calls that no live peer can load fail later
    waits_per_life = 4  # short elements wait less for other peers
    look_again_s = 0.5  # calls that were held back are placed later
    time_margin_s = 0.05  # a call that would just fit a peer's time limit is not offered
    overdue_factor = 5  # times the longest call of its function; a stuck call is named later
    least_overdue_s = 20.0  # the same; it leaves room for a new worker's imports
    overdue_every_s = 1.0  # the same


class HealthSettings:
    outlast_s = 1.0  # a paused peer whose calls run well resumes later
    prompt_trials = 2  # with no wait between them; on a sick host each is one more failed call
    trial_wait_s = 0.5  # it doubles with each that fails; a mended host comes back later
    trial_doublings = 13  # to about an hour; the same
    failure_weight = 3  # against a success; a sick host is missed if some inputs fail anyway
    blame_to_set_aside = 6  # more calls fail on a sick host first
    blame_to_return = 3  # a host comes back on less evidence
    lead_to_set_aside = 3  # a sick host is set aside later
    lead_to_return = -12  # a sick host comes back when a few calls fail elsewhere
    unwell_per_well_host = 3  # a sweep with bad inputs stays paused on more hosts
    sound_host_s = 20.0  # calls wait longer when all hosts are set aside
    second_host_s = 10.0  # calls wait longer when they fail on the first host to come up
    look_soon_s = 0.01  # paused peers wait longer for a verdict
    look_again_s = 0.5  # a lost order is repeated later


class ElectionSettings:
    renew_s = 0.4  # a live seed's lease looks stale
    stale_s = 1.0  # a refused connection counts as the seed's death later
    lease_s = 6.0  # a seed that vanishes or is suspended is replaced later
    read_s = 0.25  # a lease that has run out is noticed later
    read_slowly_s = 2.0  # the same, for a seed that is out of reach but renews
    complain_after_s = 5.0  # the log names a firewall later
    stuck_s = 60.0  # a cut-off peer that could run the waiting calls takes over later
    lapse_s = 20.0  # the seed's lease is void for longer meanwhile
    disk_patience_s = 120.0  # a seed with a hung disk stays longer; new files may hide for 60 s
    orderly_turns = 6  # a takeover is slower when many peers have died with the seed
    knock_s = 2.0  # a peer whose question was lost joins later
    listen_s = 2.0  # with no directory, every run starts later
    unknown_seed_s = 5.0  # a dead seed that a peer has only been told of is replaced later
    end_relays = 3  # more messages tell of the end of a run with no directory


class Timing:
    """What differs between the kinds of run. These are the numbers of a run with a directory."""

    turn_s = 0.4  # between the claims of one peer and the next; a takeover is slower
    announce_after_s = 1.0  # a call may kill its peer before the seed knows that it has begun
    brief_s = 0.25  # longer calls wait in a busy worker, where a thief gets them less easily
    hold_failure_s = 0.1  # in case it is due to an eviction; failures reach the script later
    failures_to_pause: float = 3  # in a row, for each worker; a sick host fails more calls
    failures_to_chunk = 64  # in a row; calls that always fail at once go one by one for longer
    leader_last_look_s = 1.0  # the next element starts later, if the seed has no time for a call


class NetworkTiming(Timing):
    turn_s = 1.0  # two claims at once make two seeds, so each claimant gets time to be heard
    leader_last_look_s = math.inf  # the ledger would leave with the seed and its heir


class PrivateTiming(Timing):
    announce_after_s = 0.04  # `Future.running()` depends on it, and it costs next to nothing
    brief_s = 0.0  # or `Future.running()` would turn true late
    hold_failure_s = 0.0
    failures_to_pause = math.inf  # there is no other host
    failures_to_chunk = 0
    leader_last_look_s = math.inf


EXECUTION = ExecutionSettings()
STEALING = StealingSettings()
DURABILITY = DurabilitySettings()
RECOVERY = RecoverySettings()
HEALTH = HealthSettings()
ELECTION = ElectionSettings()
