from dataclasses import replace

import numpy as np
import pytest

from firstsight.runtime.errors import FirstsightError
from firstsight.runtime.frames import Photo
from firstsight.runtime.geometry import direction, look_at
from firstsight.runtime.lesson import Lesson
from firstsight.runtime.memory.database import writing
from firstsight.runtime.memory.integrity import check
from firstsight.runtime.memory.store import Memory
from firstsight.runtime.perception.segmentation import segment
from firstsight.runtime.pipeline import recognize, store
from firstsight.runtime.recognition.encoder import Encoder
from firstsight.runtime.recognition.pack import load_pack
from firstsight.runtime.recognition.recognizer import Recognizer
from firstsight.runtime.recognition.views import encoded_view
from firstsight.tools.simulation.camera import SimulatedCamera, place
from firstsight.tools.simulation.families import disguised
from firstsight.tools.simulation.objects import generate_object

BOX, CAN = generate_object(5), generate_object(1)


@pytest.fixture(scope="module")
def encoder():
    return Encoder(load_pack())


@pytest.fixture(scope="module")
def lessons(encoder):
    lessons = {"box": Lesson(encoder), "can": Lesson(encoder)}
    lessons["box"].add(BOX)
    lessons["can"].add(CAN)
    return lessons


@pytest.fixture
def memory(tmp_path, lessons):
    memory = Memory(tmp_path / "memory.db")
    store(memory, lessons)
    return memory


def shot_of(mesh, azimuth_rad=0.8, distance_m=0.55):
    view = look_at(distance_m * direction(azimuth_rad, 0.6), np.array([0, 0, 0.05]))
    return SimulatedCamera().shoot([place(mesh)], view)


def answer(recognizer, seen):
    (detection,) = recognize(recognizer, seen)
    return detection.answer


def test_known_objects_are_named_in_frames_photos_and_meshes(encoder, memory):
    recognizer, shot = Recognizer(encoder, memory), shot_of(BOX)
    for seen in (shot.frame, Photo("", shot.frame.color_rgb, shot.labels == 1), BOX):
        said = answer(recognizer, seen)
        assert said.label == "box" and [c.label for c in said.candidates] == ["box", "can"]
    assert answer(recognizer, shot_of(CAN).frame).label == "can"


@pytest.mark.parametrize(
    "stranger",
    [
        generate_object(15),
        replace(BOX, texture_rgb=BOX.texture_rgb[..., ::-1].copy()),
        replace(BOX, vertices_m=BOX.vertices_m * np.float32(0.45)),
    ],
    ids=["another print", "another colour", "another size"],
)
def test_a_look_alike_is_unknown_but_has_candidates(encoder, memory, stranger):
    said = answer(Recognizer(encoder, memory), shot_of(stranger).frame)
    assert said.label is None and said.candidates[0].label == "box"


def test_another_shape_in_a_known_objects_colours_and_size_seldom_passes(encoder, memory):
    recognizer, rng = Recognizer(encoder, memory), np.random.default_rng(0)
    impostors = [
        disguised(generate_object(seed), model, rng)
        for model in (BOX, CAN)
        for seed in (602, 603, 604, 607, 608, 609)  # bottles, bowls and cones
    ]
    labels = [answer(recognizer, shot_of(mesh).frame).label for mesh in impostors]
    assert labels.count(None) >= 10, labels


@pytest.mark.parametrize("origin", ["camera", "render"])
def test_a_memory_of_one_object_does_not_take_everything_for_it(encoder, lessons, tmp_path, origin):
    frame, memory = shot_of(CAN).frame, Memory(tmp_path / "one.db")
    glimpse = [encoded_view(encoder, segment(frame)[0].crop(frame), "camera")]
    store(memory, {"can": lessons["can"] if origin == "render" else Lesson(encoder, glimpse)})
    recognizer = Recognizer(encoder, memory)
    labels = [answer(recognizer, shot_of(generate_object(seed)).frame).label for seed in range(5)]
    assert labels == [None, "can", None, None, None]


def test_a_camera_crop_in_memory_tells_a_near_colour_apart(encoder, memory):
    """Against renders alone, a blue box's teal sibling passes: a mesh's colours may be that off."""
    frames = [shot_of(BOX, azimuth_rad).frame for azimuth_rad in np.linspace(0, 6, 8)]
    views = [encoded_view(encoder, segment(frame)[0].crop(frame), "camera") for frame in frames]
    memory.add("box", views, encoder_id=encoder.pack.manifest.encoder_id)
    recognizer = Recognizer(encoder, memory)
    assert answer(recognizer, shot_of(BOX, 1.2).frame).label == "box"
    assert answer(recognizer, shot_of(generate_object(10), 1.2).frame).label is None


def test_photos_on_one_table_are_not_matched_by_the_table(encoder, tmp_path):
    def photo(mesh, azimuth_rad):
        return Photo("", shot_of(mesh, azimuth_rad, 0.4).frame.color_rgb, None)

    lesson, memory = Lesson(encoder), Memory(tmp_path / "photos.db")
    for azimuth_rad in np.linspace(0, 6, 10):
        lesson.add(photo(BOX, azimuth_rad))
    store(memory, {"box": lesson})
    recognizer = Recognizer(encoder, memory)
    assert answer(recognizer, photo(BOX, 0.8)).label == "box"
    assert answer(recognizer, photo(generate_object(10), 0.8)).label is None


def test_a_running_recognizer_follows_the_memory(encoder, lessons, tmp_path):
    memory, frame = Memory(tmp_path / "memory.db"), shot_of(CAN).frame
    recognizer = Recognizer(encoder, memory)
    assert answer(recognizer, frame).candidates == []
    store(memory, lessons)
    assert answer(recognizer, frame).label == "can"
    memory.rename("can", "tin")
    assert answer(recognizer, frame).label == "tin"
    memory.forget("tin")
    assert answer(recognizer, frame).label is None


def test_damaged_patches_are_a_failure_and_not_an_unknown(encoder, memory):
    with writing(memory.path) as db:
        db.execute("UPDATE patches SET content = zeroblob(131)")
    with pytest.raises(FirstsightError, match="patches"):
        answer(Recognizer(encoder, memory), shot_of(CAN).frame)
    with pytest.raises(FirstsightError, match="patches"):
        check(memory.path)


def test_several_lessons_are_stored_all_or_not_at_all(encoder, lessons, tmp_path):
    broken = Lesson(encoder, [replace(lessons["can"].views[0], features=np.zeros(640))])
    memory = Memory(tmp_path / "memory.db")
    with pytest.raises(FirstsightError, match="unit length"):
        store(memory, {"box": lessons["box"], "broken": broken})
    assert memory.entries() == []
