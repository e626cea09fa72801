"""What the extension calls of torch's CUDA support. It is imported at the first CUDA tensor."""

import torch

current_device = torch._C._cuda_getDevice
stream = torch._C._cuda_getCurrentRawStream
allocate = torch._C._cuda_cudaCachingAllocator_raw_alloc
release = torch._C._cuda_cudaCachingAllocator_raw_delete
precision = torch._C._get_fp32_precision_getter
empty_strided = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]


def device(ordinal: int) -> torch.device:
    return torch.device("cuda", ordinal)


def generator(ordinal: int) -> torch.Generator:
    torch.cuda.init()  # type: ignore[no-untyped-call]
    return torch.cuda.default_generators[ordinal]
