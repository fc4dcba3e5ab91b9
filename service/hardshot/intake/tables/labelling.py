"""Choosing between an upload's tables, its folders and its images' names, and labelling the images.

Folders are never taken for new classes while a table that may label their images goes unused.
"""

from collections.abc import Collection
from dataclasses import replace

from hardshot.errors import TooLargeError, listing
from hardshot.intake.entries import offer, role_of
from hardshot.intake.layouts import names
from hardshot.intake.layouts.layout import Layout
from hardshot.intake.tables.column import are_numbers, group_alike
from hardshot.intake.tables.file_names import labels_in_names
from hardshot.intake.tables.rows import LabelTable, Row, faulty_lines, part_of_table, use
from hardshot.intake.tables.sheet import refusal
from hardshot.schemas import Role
from hardshot.schemas.uploads import FILE_NAMES, NONE

NO_TABLE = offer("Use the folders, and no table.", table=[NONE])
_BY_NAMES = offer("Take the labels from the images' names.", table=[FILE_NAMES])


def needs_table(found: Layout, known: Collection[str] | None) -> bool:
    support = [entry.label for entry in found.entries if entry.role != "query"]
    return not all(support) or (known is None and len(set(support)) < 2)


def _is_good_parts(found: Layout, normal: str | None) -> bool:
    """Whether the support's only folder is meant as a class, and does not just hold the images."""
    classes = {entry.label for entry in found.entries if entry.role != "query"}
    if len(classes) != 1 or (name := classes.pop()) is None:
        return False
    return name == normal or names.is_good(name) or not (found.presumed or names.is_container(name))


class Labelling:
    def __init__(self, found: Layout, tables: list[LabelTable], known: Collection[str] | None):
        self.found, self.known, self.is_added = found, set(known or ()), known is not None
        self.needed = needs_table(found, known)
        self.used = [table for table in tables if not table.fault]
        self.faulty = sorted((t for t in tables if t.fault), key=lambda table: -len(table.about))

    def apply(self, named: list[str], normal: str | None) -> list[LabelTable]:
        """Amend the folders' reading by the tables that should be used, and return those. Each
        other one is left with a `fault` that says why not. The sender has `named` some."""
        self._consider_names(named, normal)
        self._weigh_folders()
        self._check_contradictions()
        self._check_unused()
        self._drop_foreign()
        if self.used:
            self._label()
            self._report()
        elif not all(entry.label for entry in self.found.entries):
            self.found.choices += (way for t in self.faulty if t.fault for way in t.fault.choices)
        return self.used

    def _consider_names(self, named: list[str], normal: str | None) -> None:
        """Names serve where nothing else gives classes, and are otherwise a choice."""
        if NONE in named or not (table := labels_in_names(self.found.entries, self.known)):
            return
        table.is_named = FILE_NAMES in named
        is_needed = self.needed and not (self.used or _is_good_parts(self.found, normal))
        if table.is_named or is_needed:
            self.used.append(table)
        elif not self.used and table.labels != self.found.labels():
            self.found.choices.append(_BY_NAMES)

    def _weigh_folders(self) -> None:
        """Where tables label images otherwise than their folders do, leave out the tables, or else
        take the folders for no classes, or else leave it to `_check_contradictions`."""
        found, rows, new = self.found, self._rows(), self._new_classes()
        folders, labels = found.labels(), {row.label for row in rows.values() if row.label}
        both = {e.file: (e.label, rows.get(e.file, Row()).label) for e in found.entries if e.label}
        pairs = {file: pair for file, pair in both.items() if pair[1]}
        differing = {file for file, (folder, label) in pairs.items() if folder != label}
        is_named = any(table.is_named for table in self.used)
        if found.presumed and not (labels or is_named) and new.keys() & rows.keys():
            for table in (table for table in self.used if table.how):
                fault = "names the images, but gives none a label, so the folders may be no classes"
                raise refusal(table.file, fault).offering(NO_TABLE)
        is_one_folder = len(folders) == 1 and not self.is_added
        overruled = bool(labels) and (is_one_folder or (found.presumed and needs_table(found, ())))
        if differing and not overruled:
            is_renaming = group_alike(*zip(*pairs.values(), strict=True))
            says_less = is_renaming and (are_numbers(labels) or len(pairs) < len(both))
            is_whole = len(labels) > 1 and len(new.keys() & rows.keys()) * 2 > len(new) > 0
            if (says_less or differing.isdisjoint(new)) and not any(t.is_firm for t in self.used):
                odd = [table for table in self.used if table.about & differing]
                found.choices.append(use(*odd))
                for table in odd:
                    if says_less and (table.question or any(r.part for r in table.rows.values())):
                        table.rows = {f: r._replace(label=None) for f, r in table.rows.items()}
                        table.how = ""  # Its splits still count.
                    else:
                        self._leave_out(table, "labels images otherwise than their folders do")
                return
            overruled = folders.isdisjoint(labels) and (is_named or is_whole)
            if overruled and not is_named:
                why = f"{listing(sorted(folders))} are no classes, since the labels are in"
                found.warn("overruled_folders", f"The folders {why}", [t.file for t in self.used])
                found.choices.append(NO_TABLE)
        for n, entry in enumerate(found.entries if overruled else ()):
            if not (entry.part in ("val", "test") and entry.label in labels):
                found.entries[n] = replace(entry, label=None)

    def _check_contradictions(self) -> None:
        rows, by_folder = self._rows(), {entry.file: entry.label for entry in self.found.entries}
        for table in self.used:
            faults = []
            for file, row in table.rows.items():
                folder = by_folder.get(file, row.label)
                if row.part == "train" and file in by_folder and not (rows[file].label or folder):
                    faults.append(f"line {row.line} gives the support image {file} no label")
                elif folder and row.label not in (None, folder) and not table.is_named:
                    faults.append(f"line {row.line} labels {file} '{row.label}', unlike its folder")
            if faults:
                raise faulty_lines(table.file, faults).offering(use(*self.used), NO_TABLE)

    def _check_unused(self) -> None:
        """Refuse to go on without a table that is named, or that may label support images which
        have no class but by their folders. Beside a table of labels, one without is no loss."""
        covered = {f for t in self.used if t.how and (t.source or t.is_named) for f in t.about}
        new, needed = self._new_classes(), self.needed
        unsure = {*new, *(e.file for e in self.found.entries if e.role != "query" and not e.label)}
        placed = {e.file: (e.label, e.part or "train") for e in self.found.entries if e.label}
        for table in self.faulty:
            part = part_of_table(table.file) or "train"
            said = {file: (row.label, row.part or part) for file, row in table.rows.items()}
            missed = table.about - covered - {file for file, _ in said.items() & placed.items()}
            if table.how:
                matters = missed & unsure or table.is_firm or (needed and missed)
            else:
                is_doubt = table.may_label and missed & unsure
                matters = not covered and (is_doubt or table.is_named or (needed and table.is_firm))
                matters = matters or (is_doubt and isinstance(table.fault, TooLargeError))
            if matters and (fault := table.fault):
                error = type(fault).of(fault.problem())  # Other readings share a file's fault.
                if not (needed or table.is_named or missed.isdisjoint(new)):
                    either = f"The classes could be the folders {listing(sorted({*new.values()}))}"
                    causes = listing([each.fault.detail for each in self.faulty if each.fault], " ")
                    error.detail = f"{either}, or be in a table. {causes}"
                way_on = use(*self.used) if self.used else NO_TABLE
                raise error.offering(*fault.choices, way_on, *self.found.choices)

    def _drop_foreign(self) -> None:
        """Leave out a table that is not needed, if it has labels that are no classes."""
        support = {entry.file for entry in self.found.entries if entry.role != "query"}
        learned = {r.label for f, r in self._rows().items() if f in support or r.part == "train"}
        for table in [table for table in self.used if not (self.needed or table.is_firm)]:
            if new := sorted(table.labels - self.known - learned - self.found.labels("support")):
                self.found.choices.append(use(table))
                self._leave_out(table, f"has labels that are not classes, {listing(new)}")

    def _label(self) -> None:
        """An image takes its split from its row, else its folder, else its table's name. Failing
        that, a labelled image is support, but a query if it is added. One without is a query."""
        found, rows, titles = self.found, self._rows(), self._splits_by_title()
        # A named folder keeps its role. But tables may divide a support folder, as into `val`.
        for folder, given in found.named.items():
            said = {i.file: p for i in folder.images if (p := rows.get(i.file, Row()).part)}
            if given != "train" or "train" not in said.values():
                against = (file for file in said if role_of(said[file]) != role_of(given))
                rows |= {file: rows[file]._replace(part=None) for file in against}
        has_class_folders, unlisted = bool(found.labels("support")), []
        for n, entry in enumerate(found.entries):
            row, title = rows.get(entry.file), titles.get(entry.file)
            split = next((each for each in (row, entry, title) if each and each.part), entry)
            label, part = (row and row.label) or entry.label, split.part
            role: Role = role_of(part) if part else "query" if self.is_added else "support"
            if not label:
                role = "support" if has_class_folders and part == "train" and not row else "query"
                unlisted += [entry.file] if part == "train" or not (row or part) else []
            found.entries[n] = replace(entry, role=role, label=label, part=part, test=split.test)
        tables = listing([table.file if table.source else table.how for table in self.used])
        why = f"These are unlabelled queries, because they have no label in {tables}"
        found.warn("unlisted_file", why, unlisted)

    def _report(self) -> None:
        """Pass on what the tables have to say. Test images must not become examples by a guess."""
        found, labels = self.found, [table.how for table in self.used if table.how]
        for table in self.used:
            if table.question and any(e.file in table.about and not e.part for e in found.entries):
                raise table.question
            found.warnings += table.warnings
            found.choices += table.choices
            table.is_used = True
        if labels and found.presumed and "train" not in found.named.values():
            found.description = ""
        roles = [table.file for table in self.used if not table.how]
        for what, sources in (("Labels", labels), ("Roles", roles)):
            found.description += f" {what} are from {listing(sources, '; ')}." if sources else ""

    def _splits_by_title(self) -> dict[str, Row]:
        """Whatever a lone table's name, there may be nothing else to learn from."""
        splits, has_others = dict[str, Row](), any(e.label or e.part for e in self.found.entries)
        for table in self.used if self.used[1:] or self.is_added or has_others else ():
            if part := part_of_table(table.file):
                test = part == "test" and not names.asks_to_classify(table.file)
                splits |= dict.fromkeys(table.about, Row(part=part, test=test))
        return splits

    def _rows(self) -> dict[str, Row]:
        """What the tables in use say together."""
        merged = dict(self.used[0].rows if self.used else {})
        for table in self.used[1:]:
            for file, row in table.rows.items():
                earlier = merged.get(file, row)
                if any(a and b and a != b for a, b in zip(earlier[1:], row[1:], strict=True)):
                    other = next(each for each in self.used if file in each.rows)
                    fault = f"and {other.file} disagree on {file}. Name one to use"
                    ways = (use(*(t for t in self.used if t is not out)) for out in (table, other))
                    raise refusal(table.file, fault).offering(*ways, NO_TABLE)
                merged[file] = Row._make(a or b for a, b in zip(row, earlier, strict=True))
        return merged

    def _new_classes(self) -> dict[str, str]:
        """By image, the new class that only its folder suggests. The folders in `support` are
        surely classes, and so are those that an index of originals lists."""
        return {
            e.file: e.label
            for e in self.found.entries
            if e.label and e.label not in self.known and e.role == "support" and e.test is None
            if f"/support/{e.label}/".lower() not in f"/{e.file}".lower()
        }

    def _leave_out(self, table: LabelTable, why: str) -> None:
        self.used.remove(table)
        table.fault = refusal(table.file, f"{why}. To use it, name it as the table")
