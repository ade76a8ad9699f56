from streams.batch import Refusal
from streams.runtime.status import MAX_LOGGED_REFUSALS, BadRecords, RefusalLog


def test_log_keeps_the_first_time_the_last_reason_and_the_count():
    log = RefusalLog()
    log.add(Refusal(0, "bad_value", "First.", None, "a"), 1, 10.0)
    log.add(Refusal(1, "bad_json", "Broken."), 1, 15.0)
    log.add(Refusal(2, "bad_value", "Second.", "default", "a"), 4, 20.0)
    assert log.entries() == [
        BadRecords("default", "a", "bad_value", "Second.", 5, 10.0, 20.0),
        BadRecords(None, None, "bad_json", "Broken.", 1, 15.0, 15.0),
    ]


def test_flood_from_one_mesh_does_not_push_out_another():
    log = RefusalLog()
    log.add(Refusal(0, "bad_value", "Why.", "small", "a"), 1, 0.0)
    for number in range(3 * MAX_LOGGED_REFUSALS):
        log.add(Refusal(0, "bad_value", "Why.", "noisy", str(number)), 1, 1.0)
    kept = [(each.mesh, each.node_id) for each in log.entries()]
    assert (len(kept), kept[0], kept[-1]) == (MAX_LOGGED_REFUSALS, ("small", "a"), ("noisy", str(number)))
