"""The random changes by which a search moves from one recipe to the next."""

import random

from nican.core.policies.schedule import Decoder, Pick, Recipe, Schedule
from nican.core.policies.situation import Situation


def changed(working: Schedule, best_s: float, decoder: Decoder, rng: random.Random) -> Recipe:
    situation = decoder.situation
    recipe = working.recipe
    if situation.restartable and rng.random() < 0.2:
        item = rng.choice(situation.restartable)
        restarts = recipe.restarts ^ {item} if rng.random() < 0.9 else frozenset()
        recipe = recipe._replace(restarts=restarts)
    if not situation.board.regroup:
        return recipe._replace(picks=_exchanged(working, situation, rng))
    recipe = recipe._replace(picks=_reordered(working, decoder, rng))
    if rng.random() < 0.4:
        aim_s = min(working.makespan, 1.03 * best_s) * (1 + decoder.hedge)
        recipe = recipe._replace(deadline=aim_s * (1 - 0.08 * rng.random() ** 2))
    return recipe


def _reordered(working: Schedule, decoder: Decoder, rng: random.Random) -> list[Pick]:
    """One task, more often a large one, gets another width, another pool or another turn."""
    picks = list(working.recipe.picks)
    first, second = (int(len(picks) * rng.random() ** 2.5) for _ in range(2))
    pick = picks[first]
    luck = rng.random()
    if luck < 0.4 and pick.item.serial < 1:
        steps = working.steps
        width = next((len(step.ranks) for step in steps if step.item is pick.item), 1)
        wider = width + rng.choice((1, 1, rng.randint(1, width)))
        least_width = rng.choice((1, max(1, width - 1), wider, wider))
        picks[first] = pick._replace(least_width=least_width, fills_memory=False)
    elif luck < 0.6 and len(decoder.pools) > 1:
        pool = rng.randrange(len(decoder.pools))
        picks[first] = Pick(pick.item, pool=pool if rng.random() < 0.8 else None)
    elif luck < 0.8:
        picks.insert(second, picks.pop(first))
    else:
        picks[first], picks[second] = picks[second], pick
    return picks


def _exchanged(working: Schedule, situation: Situation, rng: random.Random) -> list[Pick]:
    """A task, mostly of the group that ends last, gets another group or another turn."""
    picks = list(working.recipe.picks)
    last = max(working.steps, key=lambda step: step.end, default=None)
    on_last = [i for i, pick in enumerate(picks) if last and pick.ranks == last.ranks]
    first = rng.choice(on_last) if on_last and rng.random() < 0.7 else rng.randrange(len(picks))
    second = rng.randrange(len(picks))
    pick = picks[first]
    luck = rng.random()
    if luck < 0.3:
        picks[first] = Pick(pick.item, rng.choice(situation.units))
    elif luck < 0.45 and situation.tight:
        picks.insert(second, picks.pop(first))
    else:
        picks[first] = Pick(pick.item, picks[second].ranks)
        picks[second] = Pick(picks[second].item, pick.ranks)
    return picks
