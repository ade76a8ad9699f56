"""The Faust application: `faust -A streams.app worker`."""

from faust import StreamT

from schemas.inputs import TOPICS
from streams.application import create_app
from streams.runtime.delivery import Delivery

app = create_app()


@app.agent(app.deliveries(*TOPICS.values()))
async def ingest(deliveries: StreamT[Delivery]) -> None:
    """Decode whole fetches, and pass them on as columns, keyed by mesh. Holds no state.

    A crash before the commit sends the same batches and dead letters again, which changes no window.
    """
    async for delivery in deliveries:
        await delivery.handle(app.ingest.handle)


@app.agent(app.deliveries("batches"))
async def forecast(deliveries: StreamT[Delivery]) -> None:
    """Own some meshes: keep their windows and graphs, and publish their rounds.

    It publishes, then saves to the tables, then commits. A crash before the save works the same batches
    again from the save before, and publishes their windows and the newest round with higher revisions.
    """
    async for delivery in deliveries:
        await delivery.handle(app.owner.handle)
