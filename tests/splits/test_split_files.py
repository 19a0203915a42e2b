import pandas as pd
import pytest

from tests.splits.cohorts import faults, save, slide_table, sound, split_of

SPLITS = ["train", "val", "test"]


@pytest.fixture
def table():
    return slide_table()


def expected(table):
    return dict(zip(table["slide_id"], table["split"], strict=True))


def clam_lists(table, convert=str):
    ids = table["slide_id"].map(convert)
    return pd.DataFrame({s: pd.Series(ids[table["split"] == s].tolist()) for s in SPLITS})


@pytest.mark.parametrize("layout", ["numbered", "plain", "bool"])
def test_clam_layouts(tmp_path, table, layout):
    path = tmp_path / "splits_0.csv"
    if layout == "bool":
        pd.get_dummies(table.set_index("slide_id")["split"]).rename_axis("").to_csv(path)
    else:
        clam_lists(table).to_csv(path, index=layout == "numbered")
    cohort = sound(tmp_path, table.assign(split="train"), split={"files": [path]})
    assert split_of(cohort) == expected(table)


def test_clam_ids_that_became_decimals(tmp_path, table):
    table["slide_id"] = table["slide_id"].str.replace("s", "0")
    path = save(clam_lists(table, int), tmp_path / "splits_0.csv")
    assert "6.0" in path.read_text()
    assert split_of(sound(tmp_path, table, split={"files": [path]})) == expected(table)
    table.loc[0, "slide_id"] = "06"
    assert "match no single slide" in faults(tmp_path, table, split={"files": [path]})


def test_a_clam_folder_is_read_in_order_of_number(tmp_path, table):
    folder = tmp_path / "splits"
    shifted = table.assign(split=table["split"].replace({"val": "test", "test": "val"}))
    save(clam_lists(table), folder / "splits_2.csv")
    save(clam_lists(shifted[2:]), folder / "splits_10.csv")
    counts = save(pd.DataFrame([[36, 12, 12]], columns=SPLITS), folder / "splits_2_descriptor.csv")
    cohort = sound(tmp_path, table, split={"files": [folder]})
    assert split_of(cohort, 0) == expected(table)
    assert split_of(cohort, 1) == expected(shifted) | {"s00": "", "s01": ""}
    assert "class counts" in faults(tmp_path, table, split={"files": [counts]})


def test_a_slide_in_two_lists_is_a_fault_and_one_in_none_is_noted(tmp_path, table):
    path = save(clam_lists(table[1:]), tmp_path / "splits_0.csv")
    cohort = sound(tmp_path, table, split={"files": [path]})
    assert "In no split: 1 slide (s00)." in cohort.audit.notes
    assert len(cohort.slides) == 59
    save(clam_lists(pd.concat([table, table[:1].assign(split="test")])), path)
    assert "'s00' is in two splits" in faults(tmp_path, table, split={"files": [path]})


def patho_bench(table):
    tested = {f"fold_{k}": table.index // 2 % 11 == k for k in sorted(range(11), key=str)}
    folds = pd.DataFrame(tested).map({True: "test", False: "train"}.get)
    return pd.concat([table[["case_id", "slide_id"]], folds], axis="columns")


def test_a_patho_bench_file_gives_folds_and_patients(tmp_path, table):
    path = save(patho_bench(table), tmp_path / "task" / "k=all.tsv", sep="\t")
    cohort = sound(tmp_path, table.drop(columns="case_id"), split={"files": [path.parent]})
    assert cohort.slides["case_id"].tolist() == table["case_id"].tolist()
    assert cohort.rows("test", 10).tolist() == [20, 21, 42, 43]
    assert all(len(cohort.rows("val", k)) for k in range(11))


def test_a_patho_bench_task_as_the_slide_table(tmp_path, table):
    codes = table["fine_label"].map({"cyst": "0.0", "adenoma": "1.0", "carcinoma": "2.0"})
    task = patho_bench(table).assign(subtype=codes)
    task.loc[0, "subtype"] = ""
    (tmp_path / "config.yaml").write_text(
        "task_col: subtype\nlabel_dict:\n  0: Cyst\n  1: Adenoma\n  2: Carcinoma\n"
    )
    taxonomy = {"children": {"any": ["carcinoma", "cyst", "adenoma"]}}
    cohort = sound(tmp_path, task, taxonomy=taxonomy)
    assert cohort.slides["fine"].tolist() == table["fine_label"][1:].tolist()
    assert "1 unlabelled row" in " ".join(cohort.audit.notes)
