"""The parked record, which other tools may have damaged."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodepools import Autoscaling, BlockedError, ParkedRecord, Phase
from nodepools.provider.marks import DETAIL, RECORD, read_record, with_record

STORED = sorted((Path(__file__).parent / "stored").glob("*.json"))
LABEL_VALUE = r"[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?"

counts = st.integers(0, 100_000)
bounds = st.tuples(counts, counts).map(lambda pair: Autoscaling(*sorted(pair)))
details = st.just("") | st.from_regex(LABEL_VALUE, fullmatch=True)
records = st.builds(ParkedRecord, counts, st.none() | bounds, details, st.sampled_from(Phase))


@given(records)
def test_a_record_fits_every_cloud_and_reads_back(record):
    marks = with_record({}, record)
    assert all(re.fullmatch(LABEL_VALUE, text) for mark in marks.items() for text in mark)
    assert read_record(marks) == record
    assert ParkedRecord.from_dict(json.loads(json.dumps(record.to_dict()))) == record


@given(records, st.data())
def test_damage_gives_an_error_and_never_another_size(record, data):
    marks = with_record({}, record)
    key = data.draw(st.sampled_from(sorted(marks)))
    start = data.draw(st.integers(0, len(marks[key])))
    end = data.draw(st.integers(start, len(marks[key])))
    patch = data.draw(st.text("0123456789.v", max_size=3) | st.text(max_size=3))
    marks[key] = marks[key][:start] + patch + marks[key][end:]
    try:
        assert read_record(marks) == record
    except BlockedError as error:
        assert error.findings[0].code in ("record-damaged", "record-too-new")  # noqa: PT017


def test_a_lost_detail_is_damage():
    marks = with_record({}, ParkedRecord(3, detail="a1.b2"))
    del marks[DETAIL]
    with pytest.raises(BlockedError, match="record-damaged"):
        read_record(marks)


def test_a_newer_format_asks_for_an_upgrade():
    with pytest.raises(BlockedError, match=r"record-too-new.*Upgrade nodepools"):
        read_record({RECORD: "v2.parked.size3.abcdef"})


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_what_a_release_stored_still_restores(path, sandbox):
    stored = json.loads(path.read_text())
    box = sandbox(stored["cloud"])
    pool = box.add_pool("blue", size=0, tags=stored["marks"])

    assert pool.describe().parked.to_dict() == stored["record"]
    pool.restore()

    info = pool.describe().to_dict()
    assert (info["machines"], info["autoscaling"], info["parked"]) == (
        stored["record"]["size"],
        stored["record"]["autoscaling"],
        None,
    )
