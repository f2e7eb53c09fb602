// The number of elements in one channel of one image.
// A GPU divides by a constant several times faster. A software adapter would rather not compile again.
fn plane() -> u32 { return {{ "%du" % PLANE if PLANE else "params.plane" }}; }
