import json

from tests.ranks.launch import torchrun
from tests.seeding import elastic_job as job
from tests.seeding.common import in_global_order, only_at_length, train


@only_at_length
def test_two_ranks_are_resumed_as_three_with_another_batch_size(tmp_path):
    before = in_global_order(torchrun(tmp_path, job, "4", "2", ranks=2))
    after = in_global_order(torchrun(tmp_path, job, "5", "1", ranks=3))
    alone, _ = json.loads(json.dumps(train(job.make_loader(7, 0, 0), job.EPOCHS)))
    assert list(map(len, before)) == [job.STOP_AFTER * 4 * 2, 0]
    for epoch in range(job.EPOCHS):
        samples = before[epoch] + after[epoch]
        assert samples[: job.LENGTH] == alone[epoch]
        assert len(samples) == job.LENGTH + 1  # 26 and 50 samples are padded to 27 and 51
