def test_tune_resumes_and_prints_a_command_that_trains_the_best_model(run_command):
    line = "tune family --no-rerank --epochs 2 --dim 8 --reciprocal --patience none --holdout 0.1 --threads 1"
    assert "kgelib train family" in run_command(f"{line} --trials 1").out
    result = run_command(f"{line} --trials 2 --json").json
    assert len(result["trials"]) == 2
    record = run_command(f"{result['command'].removeprefix('kgelib')} --json").json
    assert record["settings"]["learning_rate"] == result["settings"]["learning_rate"]
    assert record["dataset"] == "family-resplit"
