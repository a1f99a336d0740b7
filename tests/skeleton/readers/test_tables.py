import numpy as np
import pytest
from support.keypoint_files import format_rows, list_column_names, load_clips, make_keypoints, write_files

import feint
from feint.skeleton.readers.table_columns import JOINT_ORDERS

MOTION = make_keypoints(4, 1, 33, 4)
ROWS = MOTION.reshape(4, -1).tolist()
NUMBERED_ROWS = [[index, *row] for index, row in enumerate(ROWS)]
HEADER = list_column_names()
NAMED_HEADER = [f"{joint.upper()}_{channel}" for joint in JOINT_ORDERS[1] for channel in ("x", "y", "z", "visibility")]
TABLES = {
    "from 1": format_rows(HEADER, ROWS),
    "from 0": format_rows(["frame", *list_column_names(first_number=0)], NUMBERED_ROWS),
    "pandas": format_rows(["", *range(132)], NUMBERED_ROWS),
    "no header": format_rows(None, ROWS, " "),
    "no header, with row numbers": format_rows(None, NUMBERED_ROWS),
    "holistic": format_rows(list_column_names(501), [row + [0.5] * 1872 for row in ROWS]),
    "unnamed holistic": format_rows(None, [row + [0.5] * 1530 for row in ROWS]),
    "reversed names": format_rows(NAMED_HEADER[::-1], [row[::-1] for row in ROWS]),
    "reversed numbers": format_rows(HEADER[::-1], [row[::-1] for row in ROWS]),
    "spreadsheet": "\ufeffTake 1\r\n\r\n" + format_rows(HEADER, ROWS, ";").replace(".", ",").replace("\n", "\r\n"),
    "utf-16": format_rows(HEADER, ROWS, "\t").encode("utf-16"),
    "footer": format_rows(["", *range(132)], [*NUMBERED_ROWS, ["Total", *ROWS[0]], ["Exported today"]]),
    "appended": format_rows(HEADER, ROWS[:2]) + format_rows(HEADER, ROWS[2:]),
}


@pytest.mark.parametrize("form", TABLES)
def test_table_forms_give_the_same_clip(form, tmp_path):
    data, clips = load_clips(write_files(tmp_path, {"up/a.txt": TABLES[form], "README.txt": "Two takes"}))
    assert (data.domain.coordinate_count, data.domain.auxiliary_count, data.domain.image_unit) == (3, 1, "fraction")
    assert clips["up/a.txt"][0] == "up"
    np.testing.assert_allclose(clips["up/a.txt"][1], MOTION, rtol=1e-6)


def test_table_without_visibility_in_world_coordinates_is_in_meters(tmp_path):
    motion = MOTION[..., :3] - MOTION[:, :, 23:25, :3].mean(2, keepdims=True)
    motion[:, :, :23:2, 0] *= -1
    domain = feint.load_dataset(write_files(tmp_path, {"a.csv": format_rows(None, motion.reshape(4, -1))})).domain
    assert (domain.coordinate_count, domain.auxiliary_count, domain.metres_per_unit) == (3, 0, 1)


def test_table_is_split_into_runs_of_a_class(tmp_path):
    rows = [["up", *ROWS[0]], ["up", *[""] * 132], ["up", *ROWS[1]], ["down", *ROWS[2]], ["up", *ROWS[3]]]
    _, clips = load_clips(write_files(tmp_path, {"a.csv": format_rows(["class", *HEADER], rows)}))
    assert [clips[f"a.csv#{index}"][0] for index in range(3)] == ["up", "down", "up"]
    np.testing.assert_allclose(clips["a.csv#0"][1], [MOTION[0], 0 * MOTION[0], MOTION[1]], rtol=1e-6)


def test_table_columns_define_clips_labels_and_splits(tmp_path):
    keys = [("a", 1, "train"), ("a", 1, "train"), ("b", 1, "test"), ("c", 10, "train")]
    table = format_rows(
        ["video", "label", "split", *HEADER], [[*key, *row] for key, row in zip(keys, ROWS, strict=True)]
    )
    data = feint.load_dataset(write_files(tmp_path, {"a.csv": table}))
    assert (len(data), len(data.class_names), list(data.test.names), list(data.test.labels)) == (
        3,
        11,
        ["a.csv#1-b"],
        [1],
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (format_rows(HEADER, [ROWS[0], ROWS[1][:50]]), "line 3: expected 132 cells, got 50"),
        (format_rows(HEADER, [["oops", *ROWS[0][1:]]]), "line 2: expected a number, got 'oops'"),
        (format_rows(HEADER[:-1], [ROWS[0][:-1]]), "no 'c' column for joint '33'"),
        (format_rows(None, [row[:131] for row in ROWS]), "131 numeric columns"),
        (format_rows(["frame", *HEADER], [[3, *row] for row in ROWS]), "increasing frame numbers"),
        (format_rows(["clip", *HEADER], [[name, *ROWS[0]] for name in "aba"]), "not consecutive"),
    ],
)
def test_invalid_table_names_the_file_and_the_cause(table, message, tmp_path):
    with pytest.raises(feint.FeintError, match=rf"a\.csv.*{message}"):
        feint.load_dataset(write_files(tmp_path, {"a.csv": table}))
