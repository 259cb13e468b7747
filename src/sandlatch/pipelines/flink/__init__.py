"""The engine on PyFlink."""
