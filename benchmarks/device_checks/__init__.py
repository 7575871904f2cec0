"""The stages of `accelerator.py`. Each yields rows of results as they become available.

speed       the train step and prediction beside torchvision and transformers, and a profile of each
ops         every building block against the CPU
learning    reduced models trained on the accelerator, and scored again on the CPU
"""
