"""Python code of one installed package against another's, and packages that the job needs and lacks."""
