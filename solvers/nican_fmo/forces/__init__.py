"""The analytic gradient of FMO2-RHF: Nagata et al., J. Chem. Phys. 134, 124115 (2011).

It is the derivative by the integrals alone, with the matrices D, Z and Q held fixed, of

    L = FMO2 + sum_K Tr(Z^K F^K) - sum_K Tr(Q^K S) - sum_IJ Tr(Q^IJ S)

Z^K carries the response of monomer K, and each Q keeps its orbitals orthonormal.
"""
