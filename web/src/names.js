// Names that no other client draws.

export function randomName() {
  const part = () => Math.floor(Math.random() * 2 ** 48).toString(36);
  return part() + part();
}
