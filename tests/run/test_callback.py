import pytest

import kerasrl


@pytest.mark.parametrize("callback", [[print], lambda: None, lambda summary, policy, more: None])
def test_what_cannot_take_a_summary_is_refused_before_the_run_begins(tmp_path, callback):
    with pytest.raises(kerasrl.KerasRLError, match=r"takes \(summary\) or \(summary, policy\)"):
        kerasrl.train(None, "CartPole-v1", results_dir=tmp_path, callback=callback)

    assert not list(tmp_path.iterdir())
