"""GMOOAR (Chen and Kwok, 2022): one method, made of the parts that a recipe names. It starts in method.py."""
