import importlib.metadata

# These run inside samedevice, started by test_engine.py.
collect_ignore = ["inside"]

if not any(each.name == "tensorflow" for each in importlib.metadata.distributions(name="tensorflow")):
    collect_ignore += ["test_diagnosis.py", "test_engine.py", "test_pages.py"]
