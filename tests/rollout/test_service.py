import pickle

import attrs

from kerasrl.rollout.service import DeltaDecoder, DeltaEncoder
from tests.rollout.graphs import make_request, make_team_request
from tests.rollout.scripted import KEY, SPEC


def test_only_new_objects_travel_and_old_ones_keep_their_identity():
    encoder, decoder = DeltaEncoder(), DeltaDecoder()

    def send(request):
        delta = pickle.loads(pickle.dumps(encoder.encode(request)))
        return decoder.decode(delta), len(delta.new_parts)

    first = make_request({KEY: SPEC})
    team = attrs.evolve(first.teams[KEY], weights=make_team_request(SPEC, gain=5).weights)
    second = attrs.evolve(first, teams={KEY: team}, context=3)
    received, counts = zip(*map(send, [first, first, second, first]), strict=True)

    assert counts == (3, 0, 1, 1)
    assert received[2].context == 3
    assert received[2].teams[KEY].normalizer is received[0].teams[KEY].normalizer
    assert [each.teams[KEY].weights.arrays["kernel"].item() for each in received] == [1, 1, 5, 1]
