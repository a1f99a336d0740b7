from support.studies import STUDY


def test_names_are_escaped_in_every_output(run_study, tmp_path):
    run_study(STUDY.replace("second =", r"'=1+1<script>\input{x}$|[/b]' =") + 'name = "@a_b&c"')
    page, table, latex, markdown = (
        (tmp_path / "out" / name).read_text() for name in ("report.html", "results.csv", "tables.tex", "tables.md")
    )
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert ",'=1+1" in table
    assert ",'@a_b" in table
    assert r"\textbackslash{}input\{x\}\$" in latex
    assert r"@a\_b\&c" in latex
    assert r"\<script\>" in markdown
