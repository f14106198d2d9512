"""Populations of several outcomes: θⱼ = mⱼ(x) + sⱼ(x)·εⱼ, where the vector ε has a Pólya tree."""
