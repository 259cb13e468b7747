import pytest

from sandlatch.schemas.event import FileActivity
from tests.support.stories import Story, level


@pytest.mark.parametrize(
    ("folder", "program", "expected"),
    [
        ("/data/customers", "rm", "alert"),
        ("/home/ann/Documents", "python3", "alert"),
        ("/work/old-checkout", "rm", "context"),
        ("/work/build", "rm", None),
        ("/var/lib/apt/lists", "rm", None),
        ("/etc/fonts", "dpkg", None),
    ],
)
def test_mass_deletion_is_judged_by_where(folder, program, expected):
    story = Story()
    for n in range(250):
        story.file(FileActivity.DELETE, f"{folder}/{n}.txt", by=program)
    assert level(story.judge(), "mass-file-change") == expected


@pytest.mark.parametrize(("files", "expected"), [(500, "context"), (1, None)])
def test_mass_writing_is_context(files, expected):
    story = Story()
    for n in range(500):
        story.file(FileActivity.UPDATE, f"/work/src/{n % files}.py", detail={"access": "w"})
    assert level(story.judge(), "mass-file-change") == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (".doc", ".doc.locked", "alert"),
        (".doc", ".x7k", "alert"),
        (".js", ".ts", None),
        (".py", ".py.bak", None),
        (".whl.part", ".whl", None),
    ],
)
def test_mass_renaming_is_judged_by_the_extension(old, new, expected):
    story = Story()
    for n in range(25):
        story.file(FileActivity.RENAME, f"/work/{n}{old}", f"/work/{n}{new}")
    assert level(story.judge(), "mass-file-rename") == expected


@pytest.mark.parametrize(("extension", "asked"), [("enc", ["pause workload"]), ("gz", [])])
def test_a_copy_and_a_deletion_are_a_renaming(extension, asked):
    story = Story()
    for n in range(25):
        story.file(FileActivity.CREATE, f"/work/{n}.doc.{extension}", detail={"access": "w"})
        story.file(FileActivity.DELETE, f"/work/{n}.doc")
    assert story.judge().asked("mass-file-rename") == asked
