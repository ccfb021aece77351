// The functions that the Rust worker's `ship` calls. main.rs says how to run it.

import { type Context, Resonate } from "@resonatehq/sdk/async";

const depots = new Map([
  ["Lisbon", "LIS-2"],
  ["Oslo", "OSL-1"],
]);

function findDepot(_: Context, city: string): string {
  const depot = depots.get(city);
  if (depot === undefined) {
    throw new Error(`no depot in ${city}`);
  }
  return depot;
}

function nextPickup(_: Context): string {
  return new Date().getHours() < 12 ? "noon today" : "noon tomorrow";
}

function bookCourier(_: Context, item: string, depot: string, pickup: string): string {
  console.log(`booked a courier for the ${item}`);
  return `the ${item} leaves ${depot} at ${pickup}`;
}

const url = process.env.PERDURE_URL ?? "http://127.0.0.1:8001";
const resonate = new Resonate({ url, group: "couriers" });
resonate.register("find_depot", findDepot);
resonate.register("next_pickup", nextPickup);
resonate.register("book_courier", bookCourier);
