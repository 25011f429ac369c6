"""Every situation, by group."""

from attrs import evolve

from situations import bad_answers, errors, histories, sizes
from situations.compound import COMPOUND
from situations.healthy import HEALTHY
from situations.scene import CHAT, MESSAGES
from situations.tangled_histories import TANGLED

_FAMILIES = (errors, sizes, histories, bad_answers)
REPORTED = [each for family in _FAMILIES for each in family.REPORTED]
REWORDED = [each for family in _FAMILIES for each in family.REWORDED]


def _on_the_other_route(situation):
    route = CHAT if situation.route == MESSAGES else MESSAGES
    return evolve(situation, id=f"{situation.id}-on-{route}", route=route)


def _in_a_sub_agent(situation):
    return evolve(situation, id=f"{situation.id}-in-sub-agent", delegated=True)


_VARIED = [each for each in bad_answers.REPORTED if not each.id.startswith("reasoning-only-")]
GROUPS = {
    "reported": REPORTED,
    "reworded": REWORDED,
    "compound": COMPOUND + TANGLED,
    "healthy": HEALTHY,
    "other-route": [_on_the_other_route(each) for each in _VARIED],
    "sub-agent": [_in_a_sub_agent(each) for each in _VARIED],
}
