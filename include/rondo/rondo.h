// The whole public interface.
#pragma once

#include "rondo/device.h"
#include "rondo/error.h"
#include "rondo/event.h"
#include "rondo/init.h"
#include "rondo/interrupt.h"
#include "rondo/io.h"
#include "rondo/layer.h"
#include "rondo/layout.h"
#include "rondo/model.h"
#include "rondo/ops.h"
#include "rondo/own_cell.h"
#include "rondo/plan.h"
#include "rondo/program.h"
#include "rondo/random.h"
#include "rondo/spec.h"
#include "rondo/tensor.h"
