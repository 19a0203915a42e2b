import pytest

from benchmarks.features.locate import find_bags, locate, slide_name
from benchmarks.features.survey import survey
from splits.errors import InputError


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [folder / name for name in names]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("s1.SVS", "s1"),
        ("s1.svs.h5", "s1.svs"),
        ("TCGA-01Z-DX1.76b49a4c", "TCGA-01Z-DX1.76b49a4c"),
        ("1.5.pt", "1.5"),
        ("pt", "pt"),
        (".h5", ".h5"),
    ],
)
def test_slide_name(text, name):
    assert slide_name(text) == name


def test_ids_match_with_or_without_known_suffixes(tmp_path):
    s1, dotted, kept, padded, seven, accent = touch(
        tmp_path, "a/b/s1.h5", "s1.2.pt", "s3.svs.npy", "007.npz", "7.npz", "e\u0301[1].pt"
    )
    ids = ["s1", "s1.svs", "s1.h5", "a/b/s1.h5", "a\\b\\s1.h5", "s1.2", "s3", "s3.svs", "007", "7"]
    assert locate(ids, tmp_path) == [s1] * 5 + [dotted, kept, kept, padded, seven]
    assert locate(["\xe9[1]"], tmp_path) == [accent]


@pytest.mark.parametrize(
    "names",
    [
        ["pt_files/s.pt", "h5_files/s.h5", "patches/s.h5", "masks/s.jpg"],
        ["20x/features_uni/s.h5", "20x/patches/s_patches.h5", "20x/slide_features_titan/s.h5"],
        ["uni-0a1b2c3d/site/s.h5", "uni-0a1b2c3d/site/s.jpg", "uni-0a1b2c3d/site/._s.h5"],
        ["s.pt", "s.index.npz", "s.index.npy", "bags_config.json", ".trash/s.pt"],
        ["p/features/features_x/s.npy", "p/labels/s.npy", "p/patch_labels/s.npy", "p/coords/s.npy"],
    ],
    ids=["clam", "trident", "stamp", "slideflow", "torchmil"],
)
def test_each_tools_folder_has_one_bag_per_slide(tmp_path, names):
    bag, *_ = touch(tmp_path, *names)
    assert locate(["s"], tmp_path) == [bag]
    assert find_bags(tmp_path) == find_bags(bag) == {"s": bag}


def test_two_files_for_one_id(tmp_path):
    files = touch(tmp_path, "uni/pt_files/s.pt", "resnet/h5_files/s.h5")
    (fault,) = locate(["s"], tmp_path)
    assert all(str(file) in fault.message for file in files)
    assert not fault.missing
    assert locate(["uni/pt_files/s.pt"], tmp_path) == files[:1]
    with pytest.raises(InputError, match="'s' has 2 feature files"):
        find_bags(tmp_path)


def test_no_match_shows_what_was_tried(tmp_path):
    touch(tmp_path, "patches/s_patches.h5", "slide_features_titan/p.h5")
    absent, coordinates, pooled = locate(["t.svs", "s", "p"], tmp_path)
    assert absent.missing
    assert f"{tmp_path / 't'}{{.pt," in absent.message
    assert "s_patches.h5 holds patch coordinates" in coordinates.message
    assert "pooled vector" in pooled.message
    assert not coordinates.missing
    with pytest.raises(InputError, match="holds no bags"):
        find_bags(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        locate(["s"], tmp_path / "absent")


def test_links_are_followed_and_count_once(tmp_path):
    (bag,) = touch(tmp_path, "elsewhere/s.pt")
    root = tmp_path / "root"
    root.mkdir()
    for name, target in {"a": bag.parent, "b": bag.parent, "loop": root, "s.pt": bag}.items():
        (root / name).symlink_to(target)
    assert locate(["s"], root)[0].resolve() == bag


def test_lock_without_its_file_is_unfinished_and_not_missing(tmp_path):
    touch(tmp_path, "s.h5.lock")
    (fault,) = survey(locate(["s"], tmp_path))
    assert "unfinished" in fault.message
    assert not fault.missing
