import json
from dataclasses import asdict

import numpy as np
import pytest

from memorybase.search.calibration import assess_calibration, calibrate, estimate_calibration
from memorybase.search.embeddings import profiles
from memorybase.search.embeddings.encoders import CachingEncoder, normalize
from memorybase.search.score import Calibration
from tests.search.helpers import CHORES, Store

FACT = "My sister Ingrid teaches violin in Bergen"


@pytest.mark.parametrize("profile", profiles.BUILT_IN_PROFILES)
def test_a_paraphrase_succeeds_and_an_off_topic_question_does_not(profile):
    store = Store([FACT, "Has a beagle named Rex", "Is saving for a sailing boat"], profile=profile)

    assert store.search("What is my dog called?")[0][1] > 0.5
    assert store.search("How do glaciers form?")[0][1] < 0.2


def test_a_filter_that_leaves_one_memory_does_not_make_it_a_match():
    store = Store([FACT, *CHORES])

    assert store.search("What instrument does my sibling give lessons on?", rows=[1])[0][1] > 0.5
    assert store.returned("Who locked the van?", rows=[1]) == []


def test_a_clear_match_succeeds_among_tens_of_thousands():
    store = Store([FACT])
    store.segments[0].add([store.entry(chore) for chore in CHORES * 200])

    for query in (FACT, "Where does my sister teach?", "Who gives violin lessons?"):
        (text, score), *_ = store.search(query)
        assert text == FACT
        assert score > 0.5
    assert store.search("How do glaciers form?")[0][1] < 0.2


@pytest.mark.parametrize("others", [[], CHORES], ids=["alone", "among others"])
def test_near_duplicates_do_not_hide_each_other(others):
    store = Store([*(f"Drank a cup of coffee on day {n}" for n in range(150)), *others])

    assert store.search("Do I drink espresso?", depth=200)[0][1] > 0.4
    for query in ("coffee", "Do I have hot drinks, such as coffee?"):
        results = store.search(query, depth=200)
        assert results[0][1] > 0.5
        assert results[149][1] > 0.1
    assert store.search("How do glaciers form?")[0][1] < 0.2


class Narrow:
    """A real model whose cosines all lie between 0.9 and 1."""

    def query(self, text):
        return normalize(np.append(profiles.FAST.encoder.query(text), np.float32(3)))

    passage = query


@pytest.fixture(scope="module")
def narrow():
    return CachingEncoder(Narrow())


def test_a_guess_serves_a_model_with_any_range_of_cosines(narrow):
    figures = assess_calibration(narrow, estimate_calibration(narrow))

    assert figures.right_first > 0.85
    assert figures.answerable_over_half > 0.8
    assert figures.off_topic_over_half < 0.15
    assert assess_calibration(narrow, profiles.FAST.calibration).off_topic_over_half > 0.9


def test_a_calibration_beats_a_guess_and_survives_json(narrow):
    fitted = Calibration(**json.loads(json.dumps(asdict(calibrate(narrow)))))

    figures = assess_calibration(narrow, fitted)

    assert figures.answerable_over_half > 0.85
    assert figures.off_topic_over_half < min(
        0.06, assess_calibration(narrow, estimate_calibration(narrow)).off_topic_over_half
    )


def test_a_model_that_tells_nothing_apart_still_gets_finite_weights():
    class Constant:
        def query(self, text):
            return normalize(np.ones(8, np.float32))

        passage = query

    fitted = calibrate(Constant())

    assert np.isfinite(fitted.weights).all()
    assert fitted.typical > fitted.floor


def test_many_like_answers_about_one_person_stay_above_her_other_facts():
    others = ["Ada is a pilot", "Ada lives in Oslo", "Ada has a beagle", "Ada collects stamps"]
    store = Store([*(f"Ada drank a cup of coffee on day {n}" for n in range(15)), *others])

    assert {text for text, _ in store.search("Does Ada like espresso?")[-4:]} == set(others)
