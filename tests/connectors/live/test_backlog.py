import json

from sandlatch.connectors.live.backlog import Backlog, Line


def tetragon(container, arguments=""):
    return json.dumps({"process_exec": {"process": {"arguments": arguments, "docker": container}}}).encode()


def test_a_flood_queues_behind_itself_even_if_it_names_its_neighbour():
    backlog = Backlog()
    for number in range(100):
        backlog.add(Line(tetragon("f100d", '"docker":"c0ffee"'), "log", number))
    flooded = backlog.added
    backlog.add(Line(tetragon("c0ffee"), "log", 100))

    assert [backlog.take().number for _ in range(100)] == [0, 100, *range(1, 99)]
    assert not backlog.has_given(flooded)
    backlog.take()
    assert backlog.has_given(flooded)
