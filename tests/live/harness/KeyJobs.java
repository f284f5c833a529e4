import java.math.BigDecimal;
import java.util.Objects;
import org.apache.flink.api.common.typeinfo.TypeInformation;

/** Edges whose key is a record or a POJO, with one class for each usual form of `hashCode`. */
public final class KeyJobs {
    /** In each key the order that is hashed differs from the stored one, which is by name. */
    public record Book(String desk, int number, Long account, boolean active, double limit, BigDecimal fee) {}

    public static class Fields {
        public String desk;
        public int number;
        public Long account;
        public boolean active;

        public boolean equals(Object other) {
            return other instanceof Fields that && Objects.equals(desk, that.desk) && number == that.number
                    && Objects.equals(account, that.account) && active == that.active;
        }
    }

    public static class ByObjects extends Fields {
        public int hashCode() {
            return Objects.hash(desk, number, account, active);
        }
    }

    /** What Lombok's `@EqualsAndHashCode` gives: primitives first, then boxed ones, then the rest. */
    public static class ByLombok extends Fields {
        public int hashCode() {
            int result = 59 + number;
            result = result * 59 + (active ? 79 : 97);
            result = result * 59 + (account == null ? 43 : account.hashCode());
            return result * 59 + (desk == null ? 43 : desk.hashCode());
        }
    }

    /** As an IDE writes it, and with two fields left out. */
    public static class ByHand extends Fields {
        public int hashCode() {
            return 31 * number + (desk != null ? desk.hashCode() : 0);
        }
    }

    public record Trade(long id, Book book, ByObjects objects, ByLombok lombok, ByHand hand) {}

    private static final TypeInformation<Trade> TRADE = TypeInformation.of(Trade.class);

    static void build(Jobs jobs, String job) {
        switch (job) {
            case "key-record" -> jobs.edge(job, TRADE, KeyJobs::trade, TypeInformation.of(Book.class), Trade::book);
            case "key-objects" -> jobs.edge(
                    job, TRADE, KeyJobs::trade, TypeInformation.of(ByObjects.class), Trade::objects);
            case "key-lombok" -> jobs.edge(
                    job, TRADE, KeyJobs::trade, TypeInformation.of(ByLombok.class), Trade::lombok);
            case "key-by-hand" -> jobs.edge(job, TRADE, KeyJobs::trade, TypeInformation.of(ByHand.class), Trade::hand);
            default -> throw new IllegalArgumentException("there is no job " + job);
        }
    }

    private static Trade trade(long id) {
        Fields of = fill(new Fields(), id);
        Book book = new Book(of.desk, of.number, of.account, of.active, TypeJobs.someDouble(id),
                Jobs.sometimesNull(id, 3, BigDecimal.valueOf(Jobs.mix(id) % 1000, 2)));
        return new Trade(id, book, fill(new ByObjects(), id + 1), fill(new ByLombok(), id + 2),
                fill(new ByHand(), id + 3));
    }

    private static <F extends Fields> F fill(F key, long id) {
        key.desk = Jobs.sometimesNull(id, 1, Jobs.name(id));
        key.number = (int) (Jobs.mix(id + 1) % 200) - 100;
        key.account = Jobs.sometimesNull(id, 2, -Jobs.mix(id + 2));
        key.active = Jobs.pick(id, 4, true, false);
        return key;
    }
}
