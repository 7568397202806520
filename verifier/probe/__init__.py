"""Runs inside the user's interpreter: Python 3.9 or newer, the standard library and torch only. Nothing here is public.

It is loaded under the name `_gradmend_probe`, so that it can meet no module of the user's. Its imports are relative.
"""
