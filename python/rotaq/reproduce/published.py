"""The papers' figures. Nothing here is measured."""

# TurboQuant (arXiv 2504.19874), at 1 to 4 bits. The exact rows are for a Gaussian coordinate.
D_MSE = {1: 0.36, 2: 0.117, 3: 0.03, 4: 0.009}
D_MSE_EXACT = {1: 0.36338, 2: 0.11748, 3: 0.03455, 4: 0.00950}
D_PROD = {1: 1.57, 2: 0.56, 3: 0.18, 4: 0.047}
D_PROD_EXACT = {1: 1.571, 2: 0.571, 3: 0.185, 4: 0.054}
# Distortion lies between 4^-bits and these multiples of it.
MSE_BOUND, PROD_BOUND = 2.72, 17.1
# Seconds to quantize 100,000 rows of d = 1536.
INDEXING_SECONDS = {"mse": 0.0013, "prod": 0.0013, "FAISS PQ": 240.0, "FAISS RaBitQ": 2268.0}

# Fast-TurboQuant (arXiv 2606.21448): 5,000 rows and 500 queries of d = 1536, at one bit.
FAST_MSE = {"dense": 1.025e-3, "padded_hadamard": 9.09e-4}
FAST_RECALL = {"dense": 0.7122, "padded_hadamard": 0.7390}
FAST_SPEED_UP = 19.7

# RotorQuant, against the dense rotation at d = 128.
ROTOR_FEWER_PARAMETERS = 44
ROTOR_SPEED_UP = "10 to 19"
ROTOR_ATTENTION_COSINE = 0.990
