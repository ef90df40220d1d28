"""The plain NumPy values that everything else passes around: Network, Recording, Explanation and their parts."""
