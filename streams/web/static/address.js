// The address holds all that is chosen, so that any view can be bookmarked or sent to someone:
//   #mesh=M&horizon=day&link=A&link=B&direction=forward&span=long&fail_router=R
// The changes of a what-if have the same names as in the JSON API.

const CHANGES = ["fail_link", "fail_router", "route"];
export const NO_CHANGES = Object.fromEntries(CHANGES.map((name) => [name, []]));

export function chosen(hash = location.hash) {
  const given = new URLSearchParams(hash.slice(1));
  const lists = ["link", ...CHANGES].map((name) => [name, given.getAll(name)]);
  return { ...Object.fromEntries(given), ...Object.fromEntries(lists) };
}

export const query = (values) =>
  new URLSearchParams(
    Object.entries(values).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one])),
  );

// The present address, with some of its values replaced.
export const addressWith = (values) => `#${query({ ...chosen(), ...values })}`;
const NO_SUBJECT = { router: null, link: [], direction: null };
export const routerAddress = (router) => addressWith({ ...NO_SUBJECT, router });
export const linkAddress = (link) => addressWith({ ...NO_SUBJECT, link });
export const changeAddress = (change, names) =>
  addressWith({ ...NO_SUBJECT, [change]: [...chosen()[change], ...names] });

// The part of the address that decides which round is shown, as the API's parameters.
export const roundQuery = (wanted) =>
  Object.fromEntries(["mesh", "horizon", ...CHANGES].map((name) => [name, wanted[name]]));

export const isWhatIf = (wanted) => CHANGES.some((name) => wanted[name].length);
export const pairs = (names) => names.flatMap((name, at) => (at % 2 ? [[names[at - 1], name]] : []));
