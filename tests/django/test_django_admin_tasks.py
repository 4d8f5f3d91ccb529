from support.django_site import manage


def test_in_djangos_test_runner(url):
    assert "\nOK" in manage(url, "test", "--noinput", "shop.check_admin", "shop.check_tasks")


def test_tasks_with_a_real_worker(url):
    manage(url, "migrate")
    enqueue = """
from shop.tasks import write, write_async
print(write.enqueue("a").id, write.enqueue("b", True).id, write_async.enqueue("c").id)
"""
    ids = manage(url, "shell", "-v0", "-c", enqueue).split()
    manage(url, "goals_threaded_worker", "--threads", "2", "--once")
    read = f"""
from shop.tasks import Note, write
for result in map(write.get_backend().get_result, {ids}):
    print(result.status, result.attempts, *[error.exception_class_path for error in result.errors])
print(sorted(note.text for note in Note.objects.all()))
"""
    assert manage(url, "shell", "-v0", "-c", read).splitlines() == [
        "SUCCESSFUL 1",
        "FAILED 1 shop.tasks.OutOfStock",
        "SUCCESSFUL 1",
        "['a', 'after c', 'c']",
    ]
