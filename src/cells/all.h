// Every cell. A new one needs its header here, and its name in the list.
// clang-format off
#include "cells/unit.h"
#include "cells/activations.h"
#include "cells/gru.h"
#include "cells/lstm.h"
#include "cells/rnn.h"

#define RONDO_FOR_EACH_CELL(X)                                        \
  X(Lstm) X(LstmPeephole) X(LstmProjection) X(LstmPeepholeProjection) \
  X(Gru) X(GruResetBefore) X(Augru) X(AugruResetBefore)               \
  X(RnnTanh) X(RnnRelu) X(RnnLogistic)
// clang-format on
