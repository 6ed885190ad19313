from nodepools import Autoscaling, ParkedRecord


def test_a_replacement_returns_the_record_of_the_pool_that_it_parked(box, spec):
    blue = box.add_pool("blue", size=2, autoscaling=Autoscaling(1, 5))
    for _ in range(2):
        record = blue.replace(spec("green"), old="park").record
        assert record == ParkedRecord(2, Autoscaling(1, 5), record.detail) == blue.describe().parked
