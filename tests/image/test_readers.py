"""Image directories and tables."""

import pytest
from PIL import Image
from support import write_images

import feint


def test_image_folder_maps_synsets_to_imagenet_classes(tmp_path):
    for directory in ("train/n01443537", "val/n15075141"):
        (tmp_path / directory).mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(tmp_path / directory / "a.jpg")
    data = feint.load_dataset(tmp_path)
    assert (data.train.labels.tolist(), data.test.labels.tolist(), data.class_names[1]) == ([1], [999], "goldfish")


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "My images\n,,\n" + text.replace("\n", "\n\n,,\n"),
        lambda text: (
            text.replace("file,label,split", "File Name,LABEL,Split").replace("fit", "Train").replace("test", "VAL")
        ),
        lambda text: text.replace(",fit", ".0,fit").replace(",test", ".00E+00,test"),
    ],
)
def test_image_csv_ignores_separator_and_formatting(transform, images, tmp_path):
    table_path = write_images(tmp_path, *images)
    (tmp_path / "saved.csv").write_bytes(transform(table_path.read_text()).encode())
    clean, saved = feint.load_dataset(table_path), feint.load_dataset(tmp_path / "saved.csv")
    assert (saved.train.fingerprint, saved.test.fingerprint) == (clean.train.fingerprint, clean.test.fingerprint)
    assert saved.test.labels.tolist() == images[1][1::2].tolist()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1.png,1,tset", "line 3.*'test'"),
        ("no.png,1,fit", "line 3.*no file"),
        ("1.png,1.5,fit", "1.5"),
        ("1.png,,fit", "no class"),
        ("0.png,1,test", "twice"),
    ],
)
def test_image_csv_reports_invalid_rows(row, message, images, tmp_path):
    write_images(tmp_path, *images).write_text(f"file,label,split\n0.png,0,fit\n{row}\n")
    with pytest.raises(feint.FeintError, match=message):
        feint.load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("table_name", "directory", "text"),
    [
        ("labels.csv", "images", "filename,label,targeted_label\na.png,3,8\nb.png,0,5\n"),
        ("dev_dataset.csv", "images", 'ImageId,TrueLabel,TargetClass,Author\na,4,9,"Doe, Jo"\nb,1,6,\n'),
        ("val.txt", "val", "a.png 3\nb.png 0\n"),
        ("val.txt", ".", "Labels\r\n\r\na.png\t3\r\nb.png\t0"),
    ],
)
def test_image_csv_reads_published_layouts(table_name, directory, text, tmp_path):
    (tmp_path / directory).mkdir(exist_ok=True)
    for name in "ab":
        Image.new("RGB", (8, 8)).save(tmp_path / directory / f"{name}.png")
    (tmp_path / table_name).write_text(text)
    for data in map(feint.load_dataset, (tmp_path, tmp_path / table_name)):
        labels = zip(data.train.names + data.test.names, [*data.train.labels, *data.test.labels], strict=True)
        assert {name[-5:]: label for name, label in labels} == {"a.png": 3, "b.png": 0}


@pytest.mark.parametrize(
    ("text", "message"),
    [("ImageId,TrueLabel\n0,0\n", "line 2.*from 1"), ("0.png\n1.png 1\n", "line 1"), ("0.png 1\n1.png\n", "line 2")],
)
def test_image_csv_rejects_invalid_published_labels(text, message, images, tmp_path):
    write_images(tmp_path, *images).write_text(text)
    with pytest.raises(feint.FeintError, match=message):
        feint.load_dataset(tmp_path)
