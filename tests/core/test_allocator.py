import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial import waiting
from seatrial.allocator import Need
from seatrial.errors import Blocked, Busy

SITE = {"queue": {"url": "http://toy.invalid"}}


@dataclass
class Pool:
    free: dict
    gpu_pool: str = "one"

    def free_gpus(self):
        return self.free


@given(
    free=st.dictionaries(st.sampled_from("abcd"), st.integers(-1, 8)),
    groups=st.integers(1, 4),
    per_node=st.integers(1, 3),
    budget=st.integers(0, 12),
)
def test_a_need_is_placed_whole_exactly_when_it_fits(free, groups, per_node, budget):
    placed = Need(groups * per_node, per_node).place(free, budget)
    fits = groups * per_node <= budget and sum(max(room, 0) // per_node for room in free.values()) >= groups
    assert (placed is not None) == fits
    if placed:
        assert sum(placed.values()) == groups * per_node
        assert all(count <= free[node] and count % per_node == 0 for node, count in placed.items())


def test_no_card_is_counted_twice(make_run):
    gpus, pool = make_run(SITE).gpus, Pool({"a": 1, "b": 2})
    assert gpus.reserve(pool, Need(1)).nodes == {"a": 1}
    assert gpus.reserve(pool, Need(4, at_least=1)).nodes == {"b": 2}


def test_no_room_is_blocked_with_what_is_free(make_run):
    gpus = make_run(SITE, "gpu_budget=4").gpus
    with pytest.raises(Blocked, match=r"needs 2 GPUs on one node, .*free: 1 on a, 1 on b"):
        gpus.reserve(Pool({"a": 1, "b": 1}), Need(2, per_node=2), patience=0)
    with pytest.raises(Blocked, match="gpu_budget is 4"):
        gpus.reserve(Pool({"a": 8}), Need(5))


def reserve_in_background(gpus, pool, need, order):
    before = len(waiting.awaited())

    def work():
        reservation = gpus.reserve(pool, need, patience=60)
        order.append(need.count)
        gpus.release(reservation)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    waiting.wait("it to queue", lambda: sum("(" in what for what in waiting.awaited()) > before, within=60)
    return thread


def test_a_small_need_does_not_starve_a_large_one(make_run):
    gpus, pool, order = make_run(SITE).gpus, Pool({"a": 4}), []
    first = gpus.reserve(pool, Need(1))
    threads = [reserve_in_background(gpus, pool, Need(count), order) for count in (4, 1)]
    gpus.release(first)
    for thread in threads:
        thread.join(60)
    assert order == [4, 1]


def test_a_need_that_waits_for_other_people_holds_nobody_up(make_run):
    gpus, full, order = make_run(SITE).gpus, Pool({"a": 0}, "full"), []
    thread = reserve_in_background(gpus, full, Need(2), order)
    assert gpus.reserve(Pool({"b": 1}), Need(1), patience=0).count == 1
    full.free = {"a": 2}
    thread.join(60)
    assert order == [2]


def test_our_own_work_does_not_make_a_cluster_busy_that_cannot_tell_whose_it_is(make_run):
    gpus, pool, order = make_run(SITE, "gpu_budget=8").gpus, Pool({"a": 3}), []
    pool.counts_own_work = True
    first = gpus.reserve(pool, Need(3))
    pool.free = {"a": 0}
    gpus.look_again(pool.gpu_pool)
    with ThreadPoolExecutor(1) as other_check, pytest.raises(Busy, match="no room"):
        other_check.submit(gpus.reserve, pool, Need(4), patience=0).result(60)

    thread = reserve_in_background(gpus, pool, Need(3), order)
    (awaited,) = waiting.awaited()
    assert "other checks of this run hold them" in awaited
    pool.free = {"a": 3}
    gpus.look_again(pool.gpu_pool)
    gpus.release(first)
    thread.join(60)
    assert order == [3]


def test_gpus_under_kept_objects_are_not_waited_for(make_run, record):
    gpus, pool = make_run(SITE).gpus, Pool({"a": 2})
    gpus.reserve(pool, Need(2))
    gpus.forfeit(record.id)
    with pytest.raises(Blocked, match="objects that this run left"):
        gpus.reserve(pool, Need(1), patience=0)


def test_one_budget_holds_across_workers(project):
    project.checks("""
        @pytest.mark.parametrize("needs", [pytest.param(n, marks=pytest.mark.gpu(needs=n)) for n in (1, 2, 3) * 4])
        def test_holds(toy, reservation, needs):
            for node, count in reservation.nodes.items():
                for _ in range(count):
                    toy.create(node)
            time.sleep(0.1)
            held = [thing.name[-1] for thing in toy.leftovers()]
            assert reservation.count == needs and len(held) <= 3 and max(map(held.count, "ab")) <= 2, held
    """)
    assert project.run("-n3", "--set", "gpu_budget=3") == 0, project.output
