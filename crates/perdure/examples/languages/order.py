"""Takes an order, and has the Rust worker charge and ship it. main.rs says how to run it."""

import asyncio
import os
import sys

from resonate.context import Context
from resonate.error import ApplicationError
from resonate.resonate import Resonate


async def place_order(ctx: Context, item: str, card: str, city: str) -> str:
    warehouse = ctx.options(target="warehouse")
    prices: dict[str, int] = await warehouse.rpc("prices")
    try:
        receipt: str = await warehouse.rpc("charge", card, prices[item])
    except ApplicationError as error:
        return f"not ordered: {error}"
    booking: str = await warehouse.rpc("ship", {"item": item, "city": city})
    return f"{receipt}; {booking}"


async def main(order_id: str, item: str, card: str, city: str) -> None:
    resonate = Resonate(url=os.environ.get("PERDURE_URL", "http://127.0.0.1:8001"))
    resonate.register(place_order)
    try:
        print(await resonate.run(order_id, place_order, item, card, city).result())
    finally:
        await resonate.stop()


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit("usage: order.py ORDER_ID ITEM CARD CITY")
    asyncio.run(main(*sys.argv[1:]))
