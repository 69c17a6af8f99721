"""The protocols of two papers. Each module has a `reproduce(data, out, ...)`."""

PAPERS = {"cifar10-dvs": "spiking.papers.cifar10_dvs", "neuroiv": "spiking.papers.neuroiv"}
