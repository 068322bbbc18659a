from celery import shared_task

from memorybase.engine.hosted import sender, status


@shared_task(name="hosted.send")
def send() -> None:
    sender.send()


@shared_task(name="hosted.probe")
def probe() -> None:
    status.probe()
