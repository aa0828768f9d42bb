from pathlib import Path

from kgelib.data.biomedical import generate_biomedical_tables


def test_the_commands_take_and_show_names_and_types(run_command):
    edges, nodes, _ = generate_biomedical_tables()
    edges[edges["head"].isin(nodes["id"][:37])].to_csv("edges.csv", index=False)
    nodes.to_csv("nodes.csv", index=False)
    options = "--entity-metadata nodes.csv --undirected-relations resembles --epochs 1 --dim 4 --threads 1"
    assert "37 have a name" in run_command(f"train edges.csv --model complex --out m {options}").err

    answers = run_command("predict m --head alorenex --relation treats --include-known --json").json
    assert {row["tail_name"] for row in answers} == set(nodes["name"][11:17])

    Path("drugs.txt").write_text('\ufeffalorenex\r\n\r\n"C0019",\r\naspirin\r\n', encoding="utf-8")
    command = "links m --relation treats --head-file drugs.txt --tail Disease --include-known --json"
    assert "Unknown entity 'aspirin'" in run_command(command, status=1).err
    result = run_command(f"{command} --skip-unknown")
    assert {row["head"] for row in result.json} == {"C0019", "C0020"}
    assert "Unknown candidates skipped: 1 " in result.err

    Path("pairs.csv").write_text("head,relation,tail\nalorenex,treats,D0013\naspirin,treats,D0013\n")
    rows = run_command("score m pairs.csv --keep-unknown --json").json
    assert [(row["head"], row["head_name"], row["tail_name"]) for row in rows] == [
        ("C0020", "alorenex", "renal edema"),
        ("aspirin", None, "renal edema"),
    ]
