"""metrics: the format, the figures, and the file for a collector."""

import re
from pathlib import Path

import pytest
from exposition import Exposition, scrape
from formats import matrix, save
from service import ALICE, user
from stand_in import Moment
from wire import Client

MANUAL = Path(__file__).parents[2] / "docs/monitoring.md"


@pytest.fixture
def everything(ctl):
    """With a sample in every family."""
    ctl.load_array("w", matrix(1024, 1024))
    ctl.matmul("w", matrix(3, 1024))
    ctl.fail("drop", "missing")
    return scrape(ctl, "--per-weight")


def test_metrics_follow_the_conventions(everything):
    declared = re.findall(r"^# TYPE (\S+) (\S+)$", everything.text, re.MULTILINE)
    assert len(dict(declared)) == len(declared) == len(everything.families)
    for (name, kind), family in zip(declared, everything.families, strict=True):
        assert re.fullmatch(r"amxgemmd(_[a-z]+)+", name)
        assert not re.search(r"_(ns|ms|percent|count|sum|bucket)(_|$)", name)
        assert name.endswith("_total") == (kind == "counter")
        assert family.documentation
        assert family.samples

    series = {(sample.name, *sample.labels.items()) for sample in everything.samples}
    assert len(series) == len(everything.samples)
    assert all("numa_node" in sample.labels for sample in everything.samples)


def test_the_manual_lists_every_metric(everything):
    cells = re.findall(
        r"^\| (`.*?) \| (counter|gauge|histogram) \|", MANUAL.read_text(), re.MULTILINE
    )
    listed = {(name, kind) for names, kind in cells for name in re.findall(r"`(\w+)", names)}
    assert listed == set(
        re.findall(r"^# TYPE amxgemmd_(\S+) (\S+)$", everything.text, re.MULTILINE)
    )


def test_each_figure_of_the_status_reaches_its_metric(stand_in):
    renamed = {
        "resident_bytes": "resident_memory_bytes",
        "memory_limit": "packed_limit_bytes",
        "shared_limit": "shared_limit_bytes",
        "huge_bytes": "huge_page_bytes",
        "huge_eligible_bytes": "huge_page_eligible_bytes",
    }
    gauges = "threads clients weights packed_bytes shared_blocks shared_bytes"
    gauges += " kept_weights foreign_weights unchecked_weights"
    counters = "ring_requests ops merged_ops passes pauses packings damaged_weights"
    names = renamed | {field: field for field in gauges.split()}
    names |= {field: f"{field}_total" for field in counters.split()}
    status = {field: 100 + number for number, field in enumerate(names)}
    stand_in.play(Moment(status | {"keeping": True, "numa_bound": False, "numa_node": 3}))

    metrics = scrape(stand_in)
    assert {field: metrics.value(name, numa_node="3") for field, name in names.items()} == status
    assert (metrics.value("keeping"), metrics.value("numa_bound")) == (1, 0)


def test_the_daemon_is_identified(empty_ctl):
    status, metrics = empty_ctl.status(), scrape(empty_ctl)
    assert metrics.value("info", **{key: status[key] for key in ("version", "isa", "backend")}) == 1
    assert metrics.value("start_time_seconds") == status["started_unix_ms"] / 1000


@pytest.mark.parametrize("transport", ["socket", "ring"])
def test_work_and_errors_are_counted(ctl, transport):
    ctl.environment["AMXGEMM_TRANSPORT"] = transport
    ctl.load_array("w", matrix(8, 8))
    before = scrape(ctl)
    for rows in (1, 5):
        ctl.matmul("w", matrix(rows, 8))
    ctl.fail("ready", "missing")
    after = scrape(ctl, "--per-weight")

    def growth(name, /, **labels):
        return after.value(name, **labels) - before.value(name, **labels)

    assert growth("requests_total", type="submit") == growth("ops_total") == 2
    assert growth("errors_total", status="not_found") == 1
    assert (growth("pass_rows_count"), growth("pass_rows_sum")) == (2, 6)
    assert growth("pass_rows_bucket", le="4") == 1
    assert growth("queue_seconds_count") == 2
    assert growth("compute_seconds_count") >= 2
    assert after.value("weight_ops_total", name="w") == 2
    assert after.value("weight_rows_total", name="w") == 6


def test_a_histogram_is_cumulative_and_in_exact_seconds(stand_in):
    queue = {"bounds": [1000, 1_024_000, 2 * 10**9], "counts": [1, 0, 2, 4], "sum": 2**63 - 1}
    stand_in.play(Moment({"numa_node": 0}, {"queue_ns": queue}))
    assert re.findall(r"^amxgemmd_queue_seconds(.*)", scrape(stand_in).text, re.MULTILINE) == [
        '_bucket{numa_node="0",le="0.000001"} 1',
        '_bucket{numa_node="0",le="0.001024"} 1',
        '_bucket{numa_node="0",le="2"} 3',
        '_bucket{numa_node="0",le="+Inf"} 7',
        '_sum{numa_node="0"} 9223372036.854775807',
        '_count{numa_node="0"} 7',
    ]


@pytest.mark.parametrize(("huge", "eligible", "shares"), [(3, 4, [0.75]), (4, 4, [1]), (0, 0, [])])
def test_the_huge_page_share_is_of_what_is_eligible(stand_in, huge, eligible, shares):
    stand_in.play(Moment({"huge_bytes": huge << 40, "huge_eligible_bytes": eligible << 40}))
    assert [sample.value for sample in scrape(stand_in).find("huge_page_ratio")] == shares


def test_weights_get_series_only_on_request_and_namesakes_stay_apart(ctl):
    ctl.load_array("w", matrix(2, 2))
    ctl.load_array("w", matrix(2, 2), "--public")
    with Client(ctl) as client:
        client.register("")
        client.register("")
        assert "amxgemmd_weight_" not in scrape(ctl).text
        labels = [sample.labels for sample in scrape(ctl, "--per-weight").find("weight_damaged")]
    assert [label["name"] for label in labels] == ["w", "w", "", ""]
    assert len({label["id"] for label in labels}) == 4


def test_a_user_gets_the_totals_but_not_the_names_of_others(ctl):
    ctl.admit_other_users()
    ctl.run("load", save(ctl.folder / "model", {"secret": matrix(2, 2)}))
    metrics = scrape(ctl, "--per-weight", **user(ALICE))
    assert metrics.value("weights") == 1
    assert "secret" not in metrics.text


def test_a_file_is_replaced_whole_or_left_alone(stand_in, tmp_path):
    path = tmp_path / "amxgemmd.prom"
    path.write_text("old")
    with path.open() as reader:
        assert stand_in.run("metrics", "--output", path).stdout == ""
        assert reader.read() == "old"
    written = path.read_text()
    assert Exposition(written).value("info") == 1

    stand_in.play(Moment(metrics=None))
    assert "no such report" in stand_in.fail("metrics", "--output", path)
    assert path.read_text() == written
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_cannot_be_written_is_named(empty_ctl, tmp_path):
    path = tmp_path / "missing/amxgemmd.prom"
    assert f"{path}: cannot create the file" in empty_ctl.fail("metrics", "--output", path)
