"""A weight's name is its user's text, and stays plain text wherever it is shown."""

import pytest
from exposition import scrape
from formats import matrix, save
from pseudo_terminal import Terminal, width
from stand_in import Moment, weight

# Each name, and how people are shown it.
NAMES = {
    'a"} 1 {b="': 'a"} 1 {b="',
    "back\\slash\\n\\": "back\\slash\\n\\",
    "%s%n `x`": "%s%n `x`",
    "a\n# TYPE b gauge": r"a\x0a# TYPE b gauge",
    "\r\t\x07\x7f": r"\x0d\x09\x07\x7f",
    "\x1b[2J\x1b]0;title\x07": r"\x1b[2J\x1b]0;title\x07",
    "\x9b2J\x85": r"\xc2\x9b2J\xc2\x85",
    "\u202e\u2067": r"\xe2\x80\xae\xe2\x81\xa7",
    "\u200f\u200e\u061c": r"\xe2\x80\x8f\xe2\x80\x8e\xd8\x9c",
    "\u2028\u2029": r"\xe2\x80\xa8\xe2\x80\xa9",
    "权重🙂e\u0301": "权重🙂e\u0301",
}
NAMES = dict(sorted(NAMES.items()))  # as a model has them


@pytest.fixture
def loaded(ctl, tmp_path):
    ctl.run(
        "load", save(tmp_path / "model", {name: matrix(1, i) for i, name in enumerate(NAMES, 1)})
    )
    return ctl


def is_plain(text):
    return all(line.isprintable() for line in text.split("\n"))


def test_json_gives_them_back_exactly_in_ascii(loaded):
    text = loaded.run("list", "--json").stdout
    assert text.isascii()
    assert is_plain(text)
    assert list(loaded.weights()) == list(NAMES)


def test_the_list_escapes_them_and_keeps_its_columns(loaded):
    heading, *rows, _ = loaded.run("list").stdout.splitlines()
    cells = [row[: row.index("f32")] for row in rows]
    assert [cell.rstrip() for cell in cells] == list(NAMES.values())
    assert {width(cell) for cell in cells} == {heading.index("TYPE")}


def test_labels_keep_quotes_backslashes_and_newlines_and_escape_the_rest(loaded):
    metrics = scrape(loaded, "--per-weight")
    assert is_plain(metrics.text)
    labels = [sample.labels["name"] for sample in metrics.find("weight_packed_bytes")]
    assert labels == [shown.replace(r"\x0a", "\n") for shown in NAMES.values()]


def test_top_escapes_them_on_and_off_a_terminal(loaded):
    plain = loaded.run("top", "--interval", "0.01", "--count", "1").stdout.rstrip().split("\n")
    with Terminal(30, 100) as terminal:
        terminal.start(loaded, "top", "--interval", "3600")
        drawn = terminal.wait_for(list(NAMES.values())[-1])
    for lines in (plain, drawn):
        heading, *rows = lines[-len(NAMES) - 1 :]
        assert [row[heading.index("WEIGHT") :] for row in rows] == list(NAMES.values())


def test_doctor_escapes_them(stand_in):
    for name, shown in NAMES.items():
        stand_in.play(Moment(weights=[weight(1, name, damaged=True)]))
        text = stand_in.run("doctor", status=1).stdout
        assert is_plain(text)
        assert f'"{shown}"' in " ".join(text.split())


def test_each_can_be_dropped(loaded):
    loaded.run("drop", *NAMES)
    assert loaded.weights() == {}
