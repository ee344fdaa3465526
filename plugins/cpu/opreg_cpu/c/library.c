// The whole library, as one translation unit.
//
// Every exported function takes the layouts of its tensors, a thread count, its scalars and the tensors'
// addresses. It tests sizes, indices and overlaps itself, and returns false, with nothing written, for a call
// that it cannot serve. A result does not depend on the number of threads.
#include "decode.c"
#include "matmul.c"
#include "tokens.c"
