from slatewise.infra import progress


def test_a_log_file_gets_a_line_after_each_half_minute_of_silence(capsys, monkeypatch):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    progress.say("train")
    for _ in progress.shown(range(8), "ranker", "steps"):
        now[0] += 11
    assert capsys.readouterr().err.splitlines() == ["train", "ranker: 3 steps done", "ranker: 6 steps done"]
