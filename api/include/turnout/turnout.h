#pragma once

#include "turnout/complex.h"
#include "turnout/fft.h"
#include "turnout/model.h"
#include "turnout/nn.h"
#include "turnout/operations.h"
#include "turnout/optim.h"
#include "turnout/random.h"
#include "turnout/sorting.h"
#include "turnout/special.h"
#include "turnout/tensor.h"
#include "turnout/transforms.h"
#include "turnout/type_info.h"
