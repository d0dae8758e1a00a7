// Metal 4's tensor operations. Only the kernels that use them include these, which differ between releases.

#include <metal_stdlib>
#include <metal_tensor>
#include <MetalPerformancePrimitives/MetalPerformancePrimitives.h>
